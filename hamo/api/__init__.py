"""What `import hamo` offers. docs/api.md describes it."""
