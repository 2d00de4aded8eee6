"""One folder for each family of models, and the table that lists them."""

from tailrace.tasks import anomaly, eta, predict, quantile, scenario, storm

# A family stands after any that it builds on. The first family of a task is its default.
FAMILIES = (
    quantile.FAMILY,
    anomaly.FAMILY,
    scenario.FAMILY,
    storm.FAMILY,
    predict.FAMILY,
    eta.FAMILY,
)
