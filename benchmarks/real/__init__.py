"""The scoreboard: defaults on the held-out parts of real records, beside textbook methods."""
