"""Crafter, the survival benchmark by Danijar Hafner: the same game, compiled."""
