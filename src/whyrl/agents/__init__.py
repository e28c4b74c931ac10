"""A folder per algorithm. No I/O and no training loop."""
