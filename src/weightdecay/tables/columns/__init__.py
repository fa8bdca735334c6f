"""A class for each type of column, with its parsing, its features and its entry in the model file."""
