"""How a table's columns get their types, from facts that add up over all its rows."""
