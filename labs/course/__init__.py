"""What every exercise shares: its folder, the bench that it is checked on, and the hand-in."""
