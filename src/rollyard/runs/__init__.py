"""Runs of many episodes: planning, executing, resuming and comparing them."""
