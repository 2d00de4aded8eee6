"""Return levels: coverage of intervals, published fits, the optimiser and speed."""
