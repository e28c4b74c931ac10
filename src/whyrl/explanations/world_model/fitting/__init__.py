"""Collects data for the world model, fits it and caches it."""
