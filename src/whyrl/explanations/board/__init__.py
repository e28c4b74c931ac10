"""Explanations of a move in a two-player game, from the tree search of the agent."""
