"""An ensemble of dynamics networks, each of which predicts an output from its causal parents."""
