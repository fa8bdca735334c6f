"""Copies of the user's model: one at a time, or stacked."""
