"""Batched Monte Carlo tree search (PUCT and Gumbel), the models that it searches in, and minimax."""
