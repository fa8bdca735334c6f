"""The optimum at each strength, for each set of training rows."""
