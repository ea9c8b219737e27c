"""What users and repositories add: instructions, specialists, skills and MCP servers."""
