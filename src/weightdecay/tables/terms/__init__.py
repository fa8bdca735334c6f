"""`--terms`: lines, curves, seasons, levels and pairs, each with a strength of its own."""
