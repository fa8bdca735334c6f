"""A model for tables: its file and its predictions."""
