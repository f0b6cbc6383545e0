"""Terrarium: a small creature that must stay alive, and listen to its keeper."""
