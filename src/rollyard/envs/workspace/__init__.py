"""The base of environments that give an agent a shell and files."""
