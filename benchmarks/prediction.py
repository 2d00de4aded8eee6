"""The predict methods and the drivers of extremes on simulated data, beside naive baselines."""

import argparse
import time
from collections.abc import Callable

import lightgbm
import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPRegressor
from threadpoolctl import threadpool_limits

import tailrace
from tailrace.dependence.drivers import TIREX, ExtremePLS
from tailrace.tasks.predict.validation import event_risk
from tailrace.tasks.train import draft
from testbed.simulators import predict as truths

Figures = dict[str, dict[str, float]]
TREES = {"verbosity": -1, "n_jobs": 1}


def table(x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(x).assign(y=y)


def ours(method: str, x: np.ndarray, y: np.ndarray, seed: int, **options):
    return draft(table(x, y), task="predict", target="y", method=method, seed=seed, **options)


def errors(methods, x, y, far, truth, seed) -> dict[str, float]:
    """Root mean squared errors against the true curve."""
    x, far = x.reshape(len(x), -1), far.reshape(len(far), -1)
    found = {method: ours(method, x, y, seed).predict(far) for method in methods}
    found["LightGBM"] = lightgbm.LGBMRegressor(**TREES).fit(x, y).predict(far)
    network = MLPRegressor(
        hidden_layer_sizes=(64, 64), max_iter=500, learning_rate_init=0.003, random_state=seed
    )
    network.fit((x - x.mean(0)) / x.std(0), (y - y.mean()) / y.std())
    found["network"] = network.predict((far - x.mean(0)) / x.std(0)) * y.std() + y.mean()
    return {name: np.sqrt(np.mean((values - truth) ** 2)) for name, values in found.items()}


def progression(seed: int, methods: list[str]) -> Figures:
    figures = {}
    for name, truth in truths.ADDITIVE_NOISE.items():
        (x, y), far = truth.sample(1000, np.random.default_rng(seed)), truth.far_points(1000)
        figures[name] = errors(["progression", *methods], x, y, far, truth.curve(far), seed)
    return figures


def engression(seed: int, methods: list[str]) -> Figures:
    figures, far = {}, np.linspace(2, 4, 50)
    for name, truth in truths.INNER_NOISE.items():
        x, y = truth.sample(10_000, np.random.default_rng(seed))
        figures[name] = errors(["engression", *methods], x, y, far, truth.mean(far), seed)
    return figures


def angular(seed: int, methods: list[str]) -> Figures:
    """Errors on rows whose radius exceeds 100, as that of 1 training row in 10,000 does."""
    random = np.random.default_rng(seed)
    (x, y), (far, truth) = (truths.turning_classes(10_000, random, edge) for edge in (1, 100))
    found = {method: ours(method, x, y, seed).predict(far) for method in ["angular", *methods]}
    found["LightGBM"] = lightgbm.LGBMClassifier(**TREES).fit(x, y).predict(far)
    found["logistic"] = LogisticRegression().fit(x, y).predict(far)
    found["Bayes"] = far[:, 0] > far[:, 1]
    (x, y), (far, values) = (truths.turning_values(10_000, random, edge) for edge in (1, 100))
    return {
        "% wrong": {name: 100 * np.mean(classes != truth) for name, classes in found.items()},
        "values": errors(["angular", *methods], x, y, far, values, seed),
    }


def rare_event(seed: int, methods: list[str]) -> Figures:
    """The risk for the top 1% of a sum of two heavy-tailed columns and noise, among five."""
    random = np.random.default_rng(seed)
    x, new = random.standard_t(4, (5000, 5)), random.standard_t(4, (200_000, 5))
    y, truth = (rows[:, 0] + rows[:, 1] + random.normal(0, 2, len(rows)) for rows in (x, new))
    level = np.quantile(truth, 0.99)
    chance = norm.sf(level, new[:, 0] + new[:, 1], 2)
    found = {
        "rare-event": ours("rare-event", x, y, seed, level=level).predict(new),
        "LightGBM": lightgbm.LGBMClassifier(**TREES).fit(x, y > level).predict(new),
        "logistic": LogisticRegression().fit(x, y > level).predict(new),
    }
    risks = {name: event_risk(truth > level, alarms) for name, alarms in found.items()}
    best = min(event_risk(truth > level, chance > cut) for cut in np.arange(0.1, 0.5, 0.02))
    return {"risk": risks | {"best rule": best}}


def drivers(seed: int, methods: list[str]) -> Figures:
    """Cosines with the true direction. In `tail only`, most rows follow another column."""
    random = np.random.default_rng(seed)
    x, y, direction = truths.single_index(10_000, random)
    noise = np.abs(random.standard_t(5, len(x)))
    targets = {
        "cube": y,
        "tail only": np.where(random.random(len(x)) < 0.25, 5 * np.exp(x @ direction), x[:, -1]),
        "symmetric": (x @ direction) ** 2 * noise,
    }
    finders = {"TIREX": TIREX(), "TIREX 2": TIREX(order=2), "extreme PLS": ExtremePLS()}
    return {
        name: {key: abs(f.fit(x, y).components_[0] @ direction) for key, f in finders.items()}
        | {"PLS": abs(PLSRegression(1).fit(x, y).x_weights_[:, 0] @ direction)}
        for name, y in targets.items()
    }


def reduce(seed: int, methods: list[str]) -> Figures:
    """Mean relative error of the 0.999 quantile. One direction of 40 columns sets the scale."""
    random, direction = np.random.default_rng(seed), np.full(40, 40**-0.5)
    x, new = random.standard_normal((2, 5000, 40))
    frame = table(x, np.exp(x @ direction / 2) * random.standard_normal(len(x)))
    truth, figures = np.exp(new @ direction / 2) * norm.ppf(0.999), {}
    for name in (None, "tirex", "tirex2", "epls"):
        model = draft(frame, task="quantile", target="y", method="gbex", reduce=name, seed=seed)
        figures[name or "none"] = np.mean(np.abs(model.quantiles(new, 0.999)[:, 0] / truth - 1))
    return {"gbex": figures}


def speed(seed: int, methods: list[str]) -> Figures:
    """CPU time on 10,000 rows of 10 columns. Training includes the export."""
    random, figures = np.random.default_rng(seed), {}
    x = random.standard_t(4, (10_000, 10))
    frame = table(x, x[:, 0] ** 2 + x[:, 1] + random.standard_normal(len(x)))
    for method in ("auto", "angular", "progression", "engression", "rare-event"):
        start = time.process_time()
        model = tailrace.train(frame, task="predict", target="y", method=method, seed=seed)
        trained = time.process_time()
        for row in x[:1000]:
            model.predict([row.tolist()])
        singly = time.process_time()
        model.predict(x)
        figures[method] = {
            "training, s": trained - start,
            "one row, us": 1000 * (singly - trained),
            "rows a second": len(x) / (time.process_time() - singly),
        }
    return figures


STUDIES: dict[str, Callable[[int, list[str]], Figures]] = {
    study.__name__: study
    for study in (progression, engression, angular, rare_event, drivers, reduce, speed)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--auto", action="store_true", help="also run method auto")
    asked = parser.parse_args()
    for name in asked.studies:
        with threadpool_limits(1):
            runs = [
                STUDIES[name](seed, ["auto"] if asked.auto else []) for seed in range(asked.seeds)
            ]
        both = pd.concat([pd.DataFrame(run).T for run in runs]).groupby(level=0, sort=False)
        summary = pd.concat({"median": both.median(), "largest": both.max()}, axis=1)
        print(f"\n{name}\n{summary.to_string(float_format='{:.3g}'.format)}", flush=True)


if __name__ == "__main__":
    main()
