"""Causal graphs over an environment's variables, and world models that follow them."""
