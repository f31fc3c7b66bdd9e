"""A user's own file: what it is keyed by, how each process loads it, and how its faults are told."""
