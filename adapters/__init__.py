"""Connects the supervisor to MCP clients, chat endpoints and Inspect. Each needs its extra."""
