"""From files and frames to blocks of cells, without the rows that are not data."""
