"""Extremal dependence: accuracy on simulated data and on the Danube, and speed."""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.cluster import KMeans
from sklearn.linear_model import lasso_path
from threadpoolctl import threadpool_limits

import tailrace
from tailrace.dependence import husler_reiss, ranks
from tailrace.dependence.eglearn import eglearn
from tailrace.dependence.max_stable import simulate_max_stable
from tailrace.tasks.train import draft
from testbed.simulators.graphs import f_score, random_graph
from testbed.simulators.regression import logistic_chi, logistic_copula


def show(title: str, rows: dict) -> None:
    table = pd.DataFrame(rows).T.to_string(float_format="{:.3g}".format)
    print(f"\n{title}\n{table}", flush=True)


def as_graph(edges, labels) -> np.ndarray:
    graph = pd.DataFrame(False, labels, labels)
    for a, b in edges:
        graph.loc[a, b] = graph.loc[b, a] = True
    return graph.to_numpy()


def apart(first, second) -> float:
    return np.abs(np.asarray(first) - np.asarray(second))[np.triu_indices(len(first), 1)].mean()


def verdicts(asked: argparse.Namespace) -> None:
    random = np.random.default_rng(0)

    def normal(rows, correlation):
        shared, own = random.standard_normal((rows, 1)), random.standard_normal((rows, 6))
        return np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own

    copulas = {
        **{f"normal {rho}": lambda n, rho=rho: normal(n, rho) for rho in (0, 0.5, 0.8, 0.9)},
        "Student 4, 0.5": lambda n: normal(n, 0.5) / np.sqrt(random.chisquare(4, (n, 1))),
        **{f"logistic {t}": lambda n, t=t: logistic_copula(n, 6, t, random) for t in (1.2, 2)},
    }
    table, covered = {name: {} for name in copulas}, []
    for name, draw in copulas.items():
        for rows in (1000, 5000, 20_000):
            counts = Counter()
            for _ in range(8 * asked.seeds):
                found = tailrace.extremal_dependence(draw(rows))
                pairs = found.pairs[found.pairs["tail"] == "upper"]
                counts.update(pairs.verdict)
                if name.startswith("logistic"):
                    truth = logistic_chi(float(name.split()[1]), found.probability)
                    covered += list((pairs.chi_lower <= truth) & (truth <= pairs.chi_upper))
            shares = (100 * counts[word] / counts.total() for word in ("dependent", "independent"))
            table[name][rows] = "{:.0f} / {:.0f}".format(*shares)
    show("% of pairs called dependent / independent, by rows", table)
    print(f"95% bands of chi cover the logistic truth {np.mean(covered):.1%} of the time")


def graphs(asked: argparse.Namespace) -> None:
    table = {}
    for nodes, links in ((20, 1), (20, 2), (100, 1), (100, 2)):
        runs = []
        for seed in range(asked.seeds):
            random = np.random.default_rng(seed)
            truth, variogram = random_graph(nodes, links, random)
            rows = simulate_max_stable(variogram, 10_000, random)
            scores = {
                kind: f_score(
                    as_graph(tailrace.extremal_dependence(rows, graph=kind).edges, range(nodes)),
                    truth,
                )
                for kind in ("auto", "tree", "emtp2")
            }
            chi = tailrace.extremal_dependence(rows).chi.to_numpy() * (1 - np.eye(nodes))
            highest = chi >= np.sort(chi, axis=None)[-truth.sum()]
            runs.append(scores | {"highest chi": f_score(highest, truth)})
        runs = pd.DataFrame(runs)
        table[f"{nodes} nodes, {links} links"] = dict(runs.mean()) | {"worst auto": runs.auto.min()}
    show("F-score of the edges, from 10,000 max-stable rows", table)


def angles(asked: argparse.Namespace) -> None:
    """Recovery of three heavy-tailed factors, where a light-tailed fourth dominates the bulk."""
    runs = []
    for seed in range(asked.seeds):
        random = np.random.default_rng(seed)
        weights = np.sqrt(
            0.9 * np.repeat(np.eye(3), 4, axis=0) + 0.1 * random.dirichlet([1] * 3, 12)
        )
        rows = (weights * random.exponential(size=(50_000, 1, 3)) ** -0.5).max(axis=2)
        rows += random.random((len(rows), 1)) * random.permutation([0, 3] * 6)
        found, truth = tailrace.extremal_dependence(rows, rank=3), weights @ weights.T
        scores = norm.ppf(pd.DataFrame(rows).rank() / (len(rows) + 1))
        correlation, span = np.corrcoef(scores.T), weights @ np.linalg.pinv(weights)
        atoms = weights**2 / np.linalg.norm(weights**2, axis=0)
        centres = {
            name: tailrace.extremal_dependence(rows, clustering=name).clusters.centres.to_numpy()
            for name in ("k-means", "k-pc", "spectral")
        } | {"k-means of all rows": KMeans(3, random_state=0).fit(scores).cluster_centers_}
        axes = {
            "extremal PCA": found.components.loadings.to_numpy(),
            "PCA": np.linalg.eigh(correlation)[1][:, -3:],
        }
        runs.append(
            {
                "error of the TPDM": apart(found.tpdm, truth),
                "of correlation": apart(correlation, truth),
            }
            | {f"projector error, {k}": np.linalg.norm(v @ v.T - span, 2) for k, v in axes.items()}
            | {
                f"least cosine, {name}": (c @ atoms / np.linalg.norm(c, axis=1)[:, None])
                .max(0)
                .min()
                for name, c in centres.items()
            }
        )
    show("A max-linear model under other noise", pd.DataFrame(runs).mean().to_frame("mean").T)


def scenarios(asked: argparse.Namespace) -> None:
    table = {}
    for nodes in (20, 100, 300):
        random = np.random.default_rng(0)
        variogram = random_graph(nodes, 1, random)[1]
        rows = np.log(simulate_max_stable(variogram, 4000, random))
        for method in ("husler-reiss", "gaussian-copula"):
            start = time.process_time()
            model = draft(rows, task="scenario", method=method)
            seconds, drawn = time.process_time() - start, model.sample(100_000, seed=0)
            table[f"{nodes} columns, {method}"] = {
                f"chi error at {p}": apart(
                    tailrace.extremal_dependence(drawn, probability=p).chi,
                    husler_reiss.chi_of(variogram),
                )
                for p in (0.99, 0.999)
            } | {"fit, s": seconds, "passed": model.manifest.validation.passed}
    show("Scenarios from 4,000 rows of a tree", table)


def danube(asked: argparse.Namespace) -> None:
    if asked.data is None:
        return
    flows = tailrace.read(asked.data / "danube_events.csv")
    river, table = pd.read_csv(asked.data / "danube_edges.csv").to_numpy().tolist(), {}
    for kind in ("auto", "eglearn", "emtp2", "river"):
        found = tailrace.extremal_dependence(flows, graph=None if kind == "river" else kind)
        model = found.complete(river) if kind == "river" else found.graph
        shared = as_graph(model.edges, found.columns) & as_graph(river, found.columns)
        table[f"{kind} ({model.method})"] = {
            "edges": len(model.edges),
            "of the river's 30": shared.sum() // 2,
            "chi error": apart(model.chi, found.chi),
        }
    show("The Danube", table)


def seconds(work) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def speed(asked: argparse.Namespace) -> None:
    random = np.random.default_rng(0)
    wide = pd.DataFrame(
        random.standard_normal((100_000, 500)) + random.standard_normal((100_000, 1))
    )
    rows = simulate_max_stable(random_graph(100, 2, random)[1], 10_000, random)
    logs, level = ranks.log_pareto(rows.T), -np.log(ranks.graph_rate(len(rows)))
    penalties = np.geomspace(0.45, 0.04, 7)
    eglearn(logs[:, :3], level, penalties)  # Keeps compilation out of the timings.

    def chi_by_pandas():
        beyond = (wide.rank(pct=True) > 0.989).to_numpy(np.float32)
        return beyond.T @ beyond

    def five_roots_by_scikit_learn():
        for root in range(5):
            steps = np.delete((logs - logs[:, [root]])[logs[:, root] > level], root, axis=1)
            steps = ((steps - steps.mean(axis=0)) / steps.std(axis=0)).astype(float)
            for at in range(steps.shape[1]):
                lasso_path(np.delete(steps, at, axis=1), steps[:, at], alphas=penalties, tol=1e-3)

    analyse = tailrace.extremal_dependence
    table = {
        "chi, 100,000 x 500": (seconds(lambda: analyse(wide).chi), seconds(chi_by_pandas)),
        "eglearn, 100 columns, 7 penalties": (
            seconds(lambda: eglearn(logs, level, penalties)),
            20 * seconds(five_roots_by_scikit_learn),
        ),
        "the same with its penalty chosen": (
            seconds(lambda: analyse(rows, graph="eglearn").edges),
        ),
        "whole answer, 10,000 x 100": (seconds(lambda: analyse(rows).answer()),),
        "whole answer, 100,000 x 500": (seconds(lambda: analyse(wide).answer()),),
    }
    show(
        "CPU seconds",
        {k: dict(zip(("Tailrace", "peer"), v, strict=False)) for k, v in table.items()},
    )


STUDIES = {study.__name__: study for study in (verdicts, graphs, angles, scenarios, danube, speed)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--data", type=Path, help="holds danube_events.csv and danube_edges.csv")
    asked = parser.parse_args()
    with threadpool_limits(1):
        for name in asked.studies:
            STUDIES[name](asked)


if __name__ == "__main__":
    main()
