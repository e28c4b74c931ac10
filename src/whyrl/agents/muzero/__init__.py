"""MuZero (Schrittwieser et al. 2020): a tree search in a learned model.

`networks` has the paper's functions h, g and f, and `policy` searches with them. `agent` runs self-play and
training: `batch` builds the targets of an unroll, `losses` compares the model with them, and `support`
represents values and rewards as distributions. `open_loop` plays with few observations.
"""
