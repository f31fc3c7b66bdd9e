"""Sweep files, checks before launch, and Ray Tune."""
