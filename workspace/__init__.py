"""Safe paths, hidden files and protected files. Internal."""
