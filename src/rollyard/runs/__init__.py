"""Playing episodes, keeping them, and summing them up."""
