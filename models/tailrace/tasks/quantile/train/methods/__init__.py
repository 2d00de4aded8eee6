"""One file for each quantile method."""
