"""Off-policy evaluation: estimates of a player's return from a log alone."""
