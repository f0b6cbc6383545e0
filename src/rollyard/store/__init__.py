"""The SQLite store of runs and episodes, and its migrations."""
