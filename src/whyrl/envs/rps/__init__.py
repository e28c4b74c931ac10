"""Repeated Rock-Paper-Scissors, and the opponents that it offers."""
