"""The folder that a call works in, and what becomes of its changes."""
