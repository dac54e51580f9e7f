"""Code that reads an image's archives, inside a sandbox."""
