"""What training writes to the run folder besides checkpoints: metrics, plots and the world model."""
