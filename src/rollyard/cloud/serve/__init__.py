"""The server on Modal."""
