"""Terrarium: a small creature that must stay alive, and heed its user's directives."""
