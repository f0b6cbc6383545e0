"""The server: the task app, OpenEnv and MCP, over the same sessions and episode loop."""
