"""The sandbox for untrusted Python."""
