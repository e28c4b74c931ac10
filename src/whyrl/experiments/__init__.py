"""Jobs of many runs (grids, searches and tournaments), on one machine or a cluster, and reports on them."""
