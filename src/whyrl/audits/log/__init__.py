"""Audits a player from a log, with no environment."""
