"""Code that runs in the child's session, on backends without namespaces."""
