"""Minimizes the objective of many fits at once."""
