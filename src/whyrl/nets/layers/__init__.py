"""PyTorch modules that the algorithms build their networks from."""
