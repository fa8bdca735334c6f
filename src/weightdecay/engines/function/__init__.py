"""Runs of a training function of the user's."""
