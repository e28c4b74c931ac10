"""Explains a decision at one row of a log, by a model of that log."""
