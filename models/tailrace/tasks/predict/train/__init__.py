"""The predict task: learners that answer beyond the range of the data."""
