"""The host's own commands, which skip admission."""
