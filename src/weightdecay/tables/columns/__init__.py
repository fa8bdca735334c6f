"""A class for each type of column, and how a table's columns get their types."""
