"""The Model Context Protocol, for `serve` and for agent programs alike."""
