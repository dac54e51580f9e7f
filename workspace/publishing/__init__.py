"""Changes that are made beside the workspace, brought to it, and taken back."""
