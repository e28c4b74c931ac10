"""What AlphaZero and MuZero have in common."""
