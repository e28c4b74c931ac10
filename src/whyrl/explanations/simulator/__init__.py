"""Episodes and counterfactual rollouts in the real environment."""
