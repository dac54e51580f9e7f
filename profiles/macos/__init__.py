"""The macOS backend: a Seatbelt profile under sandbox-exec."""
