"""The token renderer, the one episode loop and the engines."""
