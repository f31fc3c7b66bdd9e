"""The stored operations that methods are written in."""
