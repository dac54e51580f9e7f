"""What is in a tree that tools write, and what has changed there."""
