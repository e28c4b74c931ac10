"""Repeated Rock-Paper-Scissors, and the opponents in it."""
