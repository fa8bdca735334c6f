"""Plots, the live view and the report."""
