"""AlphaZero (Silver et al. 2018): a tree search over the real rules, guided by a network."""
