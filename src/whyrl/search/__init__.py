"""One batched tree search, and the models that it looks ahead with."""
