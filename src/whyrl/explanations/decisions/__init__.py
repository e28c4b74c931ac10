"""`whyrl explain`: why this action, why not that one, and how far to trust the answer."""
