"""Which paths hold secrets, and which the host's programs run or obey."""
