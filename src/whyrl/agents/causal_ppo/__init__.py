"""PPO inside a causal world model."""
