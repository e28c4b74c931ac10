"""Stepping many Gym-style environments together, in this process or in workers, and stacking frames."""
