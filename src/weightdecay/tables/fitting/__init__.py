"""`fit` and `train`: from typed columns to a sweep, its verdict and its files."""
