"""What causes what in an environment, and a model of it that follows that graph."""
