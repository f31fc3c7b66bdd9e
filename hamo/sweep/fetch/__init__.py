"""`hamo data fetch`: pinned downloads that appear whole or not at all."""
