"""The model gateway: an agent program's calls, passed on or translated, and recorded."""
