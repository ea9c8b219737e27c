"""Clients of the web, GitHub, Google and MCP servers."""
