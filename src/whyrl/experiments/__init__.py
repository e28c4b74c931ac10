"""Grids and searches of runs, on one machine or a cluster, and reports on them."""
