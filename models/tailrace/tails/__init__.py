"""Classical extreme value analysis in NumPy and numba: fits, intervals, grids and streams."""
