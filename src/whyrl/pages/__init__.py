"""The look of every plot and picture."""
