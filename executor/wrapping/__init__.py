"""Confines another MCP server, and offers its tools as the supervisor's own."""
