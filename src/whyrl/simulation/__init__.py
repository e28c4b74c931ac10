"""One policy in its real environment, under named variables. Explanations and audits are built on it."""
