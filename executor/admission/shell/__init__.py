"""Which programs a bash line runs, and whether the policy admits them. Nothing here runs one."""
