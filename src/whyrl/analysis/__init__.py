"""Analyses of an environment or a trained agent as a whole: causal discovery, latent spaces, and checks."""
