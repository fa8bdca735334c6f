"""Warnings about the table itself, which lead the verdict."""
