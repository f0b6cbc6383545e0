"""`harbor:PATH`: tasks in the folder format of the `harbor` package."""
