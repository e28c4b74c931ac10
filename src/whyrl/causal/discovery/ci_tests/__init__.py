"""Conditional independence tests. Each returns the evidence for every candidate edge."""
