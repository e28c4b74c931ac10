"""Neural networks, their optimiser, and the compiled kernels that make small ones fast."""
