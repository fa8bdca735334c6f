"""What the text in one cell can mean. Which meaning holds is decided for a whole column, elsewhere."""
