"""Rows for any engine: checked arrays, their sources and their splits."""
