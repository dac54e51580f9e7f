"""Where a path leads, and how to open it without following a tool's links."""
