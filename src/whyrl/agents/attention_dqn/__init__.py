"""DQN with a network that attends over recent steps."""
