"""Answers from the real environment: paired rollouts, and interventions that check a causal chain."""
