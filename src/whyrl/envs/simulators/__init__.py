"""Gymnasium's classic control tasks, compiled with Numba so that one call steps a whole batch."""
