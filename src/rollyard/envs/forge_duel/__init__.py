"""Forge as a game of two policies: a coder and a breaker."""
