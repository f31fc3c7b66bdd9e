"""Single-answer questions from the user's own files, as episodes of one step."""
