"""Continual-learning studies of LLM agents, on Ray."""
