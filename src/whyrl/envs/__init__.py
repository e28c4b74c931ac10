"""Environments behind one batched contract. Workers import this, so it must not pull in PyTorch."""
