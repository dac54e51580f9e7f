"""The private copy that tools work in, kept in step with the workspace."""
