"""The algorithms, a folder each: settings, policy, losses and agent. They do no I/O and have no loop."""
