"""Reading logged transitions from CSV files, NPZ files and DataFrames."""
