"""Training from a log, with no environment."""
