"""Talking to language models, on a server or in this process."""
