"""Tic-tac-toe, Connect Four, Hex and Othello, compiled with Numba."""
