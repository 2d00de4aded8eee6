"""The uncertainty of a fit: confidence intervals, standard errors and tests."""
