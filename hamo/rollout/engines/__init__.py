"""Implementations of `hamo.core.protocols.Engine`. Each imports its heavy library, so import them late."""
