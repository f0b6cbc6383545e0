"""The web viewer: a few read-only routes, and the page in `page/` that calls them."""
