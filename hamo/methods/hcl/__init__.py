"""Harness Continual Learning (Kang et al., arXiv:2608.19013): the model is frozen, and a gate guards its harness."""
