"""Code that runs under Seatbelt."""
