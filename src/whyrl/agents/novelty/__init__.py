"""A count-based novelty bonus for sparse rewards, which PPO and DQN share."""
