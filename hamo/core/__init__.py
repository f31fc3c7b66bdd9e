"""Records and protocols that every layer shares. Only the standard library is imported here."""
