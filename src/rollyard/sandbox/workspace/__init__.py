"""Workspaces: a shell and a file system of its own for each episode."""
