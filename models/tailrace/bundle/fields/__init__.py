"""Models whose rows are the cells of a grid, or stations."""
