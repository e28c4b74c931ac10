"""StarCraft II's Build Marines mini-game, played by macro actions."""
