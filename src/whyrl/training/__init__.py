"""The one training loop, with its configuration, evaluation and logs."""
