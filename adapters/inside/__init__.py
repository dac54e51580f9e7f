"""Scripts that the adapters run in the sandbox."""
