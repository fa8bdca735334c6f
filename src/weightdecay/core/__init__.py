"""What every engine shares: the result type, selection, notes and input checks."""
