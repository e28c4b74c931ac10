"""`whyrl latents`: pictures of the latent space of a MuZero agent."""
