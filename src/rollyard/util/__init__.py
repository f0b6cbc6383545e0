"""Plumbing that knows nothing of episodes: files, text, time limits, signals and key redaction."""
