"""Explanations from a learned causal world model of a single-agent environment."""
