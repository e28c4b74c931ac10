"""Translates the commands and files of Yu, Ruan and Xing's Explainable-Causal-Reinforcement-Learning."""
