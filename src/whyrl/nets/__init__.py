"""Networks, their compiled forward pass and their optimiser."""
