"""Everything that acts without learning: baselines, plain searches, bots and the user's functions."""
