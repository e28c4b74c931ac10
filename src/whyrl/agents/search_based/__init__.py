"""The settings, training targets and data augmentation that AlphaZero and MuZero share."""
