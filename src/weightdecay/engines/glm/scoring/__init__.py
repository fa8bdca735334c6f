"""Predictions for rows that a model was not fitted to."""
