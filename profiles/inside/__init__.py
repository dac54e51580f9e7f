"""Code that runs in a sandbox's first process and its forks, on Linux and macOS alike."""
