"""The audit log. Only its file format and `fumehood audit` are stable interfaces."""
