"""Wrappers that let a policy from a log act on any observation that holds its columns."""
