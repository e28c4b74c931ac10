"""Failures: what counts as one, the search for them, and what would have saved each."""
