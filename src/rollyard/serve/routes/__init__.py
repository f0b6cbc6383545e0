"""The routes of each protocol. Each one parses, calls and presents."""
