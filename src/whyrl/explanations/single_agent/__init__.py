"""The answer about a single agent that observes numbers, whether the simulator or a model supplies it."""
