"""Directory-only mode on Windows: a Job Object, and no confinement by the kernel."""
