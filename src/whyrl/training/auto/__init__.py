"""Choosing settings from what an environment does, and `whyrl train auto`, which chooses the algorithm too."""
