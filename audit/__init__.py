"""The audit log. Internal: its stable faces are the file format and `fumehood audit`."""
