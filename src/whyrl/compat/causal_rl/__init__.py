"""The files and commands of Yu, Ruan and Xing's Explainable-Causal-Reinforcement-Learning."""
