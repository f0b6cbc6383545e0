"""Running Python that nobody has vouched for."""
