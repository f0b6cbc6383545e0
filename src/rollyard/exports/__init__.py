"""Taking episodes out of the store, in the formats that other tools read."""
