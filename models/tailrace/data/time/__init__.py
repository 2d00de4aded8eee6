"""Times: parsing them, finding them in a table, and putting rows in order."""
