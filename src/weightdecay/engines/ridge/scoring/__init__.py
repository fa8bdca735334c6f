"""Held-out losses of every strength, from the models that a route gives."""
