"""The run folder, its files, and policies loaded from them."""
