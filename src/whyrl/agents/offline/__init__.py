"""Behaviour cloning and implicit Q-learning, which learn from a log alone."""
