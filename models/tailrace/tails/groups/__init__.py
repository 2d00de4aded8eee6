"""One fit for each group of a long table, or for each column of a wide one."""
