"""The Landlock backend: Landlock and seccomp alone, for machines without user namespaces."""
