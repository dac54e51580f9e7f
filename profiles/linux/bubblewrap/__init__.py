"""The bubblewrap backend: namespaces and mounts outside; seccomp, Landlock and limits inside."""
