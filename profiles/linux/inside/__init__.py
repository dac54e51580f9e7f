"""Code that runs in a Linux sandbox's first process. Every call forks it, so it imports little."""
