"""The policy: its structure, its files, its presets and how two differ."""
