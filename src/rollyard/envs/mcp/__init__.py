"""An MCP server's tools as an environment, or as part of one."""
