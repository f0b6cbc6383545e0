"""Playing episodes on a Ray cluster."""
