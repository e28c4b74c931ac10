"""The loops that run a policy: over an environment, over a game's rules, and to collect experience."""
