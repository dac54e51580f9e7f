"""Code that runs inside bubblewrap. Every call starts it, so it imports little."""
