"""Graphs, components and clusters against models whose structure is known."""

import numpy as np
import pytest

from tailrace.dependence import husler_reiss
from tailrace.dependence.analysis import extremal_dependence
from tailrace.dependence.max_stable import simulate_max_stable
from tailrace.errors import InputError
from tailrace.tasks.train import draft
from testbed.simulators.graphs import f_score, pareto_rows, random_graph
from testbed.simulators.regression import logistic_copula


def graph_of(found):
    return found.graph.precision.to_numpy() * (1 - np.eye(len(found.columns))) != 0


@pytest.mark.parametrize(("links", "method"), [(1, "tree"), (2, "eglearn")])
def test_the_graph_is_a_tree_only_if_the_truth_is(links, method):
    random = np.random.default_rng(0)
    truth, variogram = random_graph(20, links, random)
    found = extremal_dependence(simulate_max_stable(variogram, 20_000, random))
    assert found.graph.method == method
    assert f_score(graph_of(found), truth) >= 0.9
    assert len(found.edges) == graph_of(found).sum() // 2
    assert np.abs(found.graph.chi.to_numpy() - husler_reiss.chi_of(variogram)).mean() < 0.04


def test_the_variogram_of_exact_rows_is_the_true_one_also_with_gaps():
    random = np.random.default_rng(0)
    variogram = random_graph(5, 2, random)[1]
    logs = np.log(pareto_rows(variogram, 40_000, random))
    # A variance of some 20,000 rows has a relative error of 1%.
    for share in (0, 0.2):
        logs[random.random(logs.shape) < share] = np.nan
        found = husler_reiss.empirical_variogram(logs, 0.0)
        np.testing.assert_allclose(found, variogram, rtol=0.05)


def test_completion_recovers_a_model_from_its_edges_alone():
    graph, variogram = random_graph(30, 3, np.random.default_rng(0))
    fitted, precision = husler_reiss.complete(np.where(graph, 1, 99) * variogram, graph)
    np.testing.assert_allclose(fitted, variogram, atol=1e-6)
    np.testing.assert_array_equal(precision < 0, graph)


def test_emtp2_meets_the_conditions_of_its_optimum():
    random = np.random.default_rng(0)
    rows = pareto_rows(random_graph(25, 2, random)[1], 300, random)
    variogram = husler_reiss.empirical_variogram(np.log(rows), 0.0)
    fitted, precision = husler_reiss.emtp2(variogram)
    edges = precision < 0
    assert (precision[~np.eye(25, dtype=bool)] <= 0).all()
    assert (fitted <= variogram + 1e-6).all()
    np.testing.assert_allclose(fitted[edges], variogram[edges], rtol=1e-5)
    assert 24 < edges.sum() / 2 < 150


def test_a_graph_of_ones_own_must_be_connected():
    found = extremal_dependence(np.random.default_rng(0).random((200, 3)))
    path = found.complete([(0, 1), (1, 2)]).variogram
    assert path.loc[0, 2] == pytest.approx(found.variogram.loc[0, 1] + found.variogram.loc[1, 2])
    with pytest.raises(InputError, match="connected"):
        found.complete([(0, 1)])
    with pytest.raises(InputError, match="no column '7'"):
        found.complete([(0, 7)])


def test_the_tree_does_not_make_independent_groups_look_dependent():
    random = np.random.default_rng(0)
    rows = np.hstack([logistic_copula(5000, 3, 2, random) for _ in range(2)])
    fitted = extremal_dependence(rows).graph.chi.to_numpy()
    assert fitted[:3, 3:].max() < 0.08
    assert fitted[:3, :3].min() > 0.4


def test_copies_of_a_column_are_linked():
    a, b = np.random.default_rng(0).random((2, 500))
    for graph in ("auto", "emtp2"):
        assert ("a", "c") in extremal_dependence({"a": a, "b": b, "c": 2 * a}, graph=graph).edges


LOADINGS = np.sqrt(
    [[1, 0, 0], [0.95, 0.05, 0], [0, 1, 0], [0, 1, 0], [0, 0, 1], [0.05, 0, 0.95], [0, 0, 1]]
)


def max_linear(rows):
    factors = np.random.default_rng(0).exponential(size=(rows, 1, 3)) ** -0.5
    return (LOADINGS * factors).max(axis=2)


def test_the_pairwise_matrix_and_rank_of_a_max_linear_model():
    found = extremal_dependence(max_linear(200_000))
    # Each entry is a mean over 1,500 angles with a spread of about 1.5.
    np.testing.assert_allclose(found.tpdm, LOADINGS @ LOADINGS.T, atol=0.15)
    assert found.components.rank == 3
    axes = found.components.loadings.to_numpy()
    np.testing.assert_allclose(axes @ axes.T, LOADINGS @ np.linalg.pinv(LOADINGS), atol=0.05)


@pytest.mark.parametrize("clustering", ["k-means", "k-pc", "spectral"])
def test_clusters_are_the_factors_of_a_max_linear_model(clustering):
    clusters = extremal_dependence(max_linear(10_000), clustering=clustering).clusters
    assert sorted(clusters.members) == [[0, 1], [2, 3], [4, 5, 6]]
    atoms = LOADINGS**2 / np.linalg.norm(LOADINGS**2, axis=0)
    assert ((clusters.centres.to_numpy() @ atoms).max(axis=0) > 0.98).all()


@pytest.mark.parametrize("tail", ["upper", "lower"])
def test_scenarios_from_the_graph_keep_chi_beyond_the_data(tail):
    random, sign = np.random.default_rng(0), 1 if tail == "upper" else -1
    variogram = random_graph(12, 1, random)[1]
    rows = sign * np.log(simulate_max_stable(variogram, 4000, random))
    model = draft(rows, task="scenario", method="husler-reiss", tail=tail)
    found = extremal_dependence(model.sample(200_000, seed=0), tail=tail, probability=0.999)
    assert model.manifest.settings["graph"] == "tree"
    assert model.manifest.validation.passed
    # 200 extremes a column leave an error of 0.025. A normal copula is off by 0.2.
    assert np.abs(found.chi.to_numpy() - husler_reiss.chi_of(variogram)).mean() < 0.06
