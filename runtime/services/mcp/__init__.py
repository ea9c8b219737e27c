"""MCP servers: their declarations, processes and connections."""
