"""`whyrl discover`: the causal graph of an environment or a log."""
