"""Weighted least squares with a penalty for each weight, from moments or from the rows themselves."""
