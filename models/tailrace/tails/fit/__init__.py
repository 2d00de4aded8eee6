"""From a record and settings to a `Fit`, and from a `Fit` to answers."""
