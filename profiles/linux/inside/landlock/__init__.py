"""The first process of a sandbox without namespaces, and the system calls that it answers."""
