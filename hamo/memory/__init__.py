"""Strategy cards, their retrieval, anchor selection and replay."""
