"""The JSON of each model API. No code outside `models` reads it."""
