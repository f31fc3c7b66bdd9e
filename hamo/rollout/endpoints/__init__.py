"""Roles played by OpenAI-compatible servers. `client` takes a second to import, so import it late."""
