"""What the two Linux backends share: the supervisor's end of a sandbox, its filters and limits."""
