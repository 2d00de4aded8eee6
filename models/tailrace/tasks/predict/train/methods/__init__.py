"""One file for each predict method."""
