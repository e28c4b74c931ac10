"""Scoring a player on a task."""
