"""One file for each storm method."""
