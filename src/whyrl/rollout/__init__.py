"""A policy in an environment: collecting experience and playing episodes."""
