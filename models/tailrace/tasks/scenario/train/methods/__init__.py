"""One file for each scenario method."""
