"""The Linux backend: bubblewrap outside; seccomp, Landlock and limits inside."""
