"""The training loop, its callbacks and loggers, and starting and resuming a run."""
