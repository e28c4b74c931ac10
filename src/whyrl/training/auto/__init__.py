"""Probing an environment, and `whyrl train auto`, which chooses an algorithm by what the probe finds."""
