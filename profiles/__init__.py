"""What a child may touch, and how each platform enforces it. Internal."""
