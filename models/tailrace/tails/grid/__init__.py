"""One fit for each cell of a grid."""
