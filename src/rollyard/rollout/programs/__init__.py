"""Agent programs: a command or a function plays an episode, through a model gateway and MCP."""
