"""PettingZoo's turn-based (AEC) environments for two players, as games."""
