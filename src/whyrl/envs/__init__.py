"""Environments, each made by an `EnvFactory` and vectorized as a `VecEnv`.

Worker processes import this package, so it must not import PyTorch.
"""
