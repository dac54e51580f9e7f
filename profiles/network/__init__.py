"""The gateway: a child's only way to the network. It runs in the supervisor."""
