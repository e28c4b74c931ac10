"""Causal discovery: finding the parents of each next-state variable and outcome."""
