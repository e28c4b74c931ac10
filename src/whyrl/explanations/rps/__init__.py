"""Explanations of a throw in Rock-Paper-Scissors, from the attention and Q-values of the agent."""
