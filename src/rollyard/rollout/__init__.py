"""One episode, from reset to its stored score."""
