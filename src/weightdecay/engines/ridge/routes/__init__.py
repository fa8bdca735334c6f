"""Ways to solve ridge regression on a set of rows. `choice.py` lists them in the order in which they are tried."""
