"""Many untrusted programs, each in a workspace of its own."""
