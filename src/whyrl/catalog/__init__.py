"""Looks up algorithms and environments by name, and adapts an environment to an algorithm."""
