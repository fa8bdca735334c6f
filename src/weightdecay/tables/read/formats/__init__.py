"""A module for each kind of file. `files.py` picks one by the name."""
