"""Which graph to fit: the spanning tree, unless held-out extremes favour more edges."""

import math
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from tailrace.dependence import husler_reiss as model
from tailrace.dependence.ranks import alternating_blocks, chi_matrix, net_chi
from tailrace.dependence.settings import GraphKind
from tailrace.errors import InputError

_PENALTIES = np.geomspace(0.45, 0.04, 7)
_FOLDS = 3
_MOST_EDGES_TRIED = 1500
_MOST_EDGES_PER_COLUMN = 5
_MOST_FOR_EMTP2 = 300
_FEWEST_FOR_DENSER = 15
_LEAST_CHI = 0.002
# In log likelihood per row. Data at a finite threshold are never exactly Hüsler-Reiss, so with
# enough rows some false edges always gain a little, on held-out rows too.
_LEAST_PER_EDGE = 0.004
_LEAST_PER_COLUMN = 0.015


class FittedGraph(NamedTuple):
    method: str
    penalty: float | None
    graph: np.ndarray
    variogram: np.ndarray
    precision: np.ndarray


def fit_graph(
    logs: np.ndarray, rate: float, kind: GraphKind = "auto", penalty: float | None = None
) -> FittedGraph:
    """Fit a graph to rows of log Pareto sizes, of which each column's top `rate` are extreme."""
    if penalty is not None and kind in ("tree", "emtp2"):
        raise InputError(f"penalty belongs to the graph eglearn, not to {kind}")
    if kind == "emtp2" and logs.shape[1] > _MOST_FOR_EMTP2:
        raise InputError(f"emtp2 takes at most {_MOST_FOR_EMTP2} columns, not {logs.shape[1]}")
    level = -math.log(rate)
    folds, extreme = alternating_blocks(len(logs), _FOLDS), (logs > level).any(axis=1)
    count, logs, folds = rate * len(logs), logs[extreme], folds[extreme]
    variogram = model.empirical_variogram(logs, level)
    if kind == "emtp2":
        fitted, precision = model.emtp2(variogram)
        return FittedGraph(kind, None, precision < 0, fitted, precision)
    chi = net_chi(chi_matrix((logs > level).T, ~np.isnan(logs).T), rate)
    tree = _tree(variogram, chi, count)
    if kind == "tree" or len(chi) == 2:
        return tree
    chosen = penalty
    if chosen is None and count >= _FEWEST_FOR_DENSER:
        chosen = _held_out_penalty(logs, folds, level, count, kind)
    if chosen is None and kind == "auto":
        return tree
    chosen = chosen or float(_PENALTIES[0])
    forced = kind == "eglearn" or penalty is not None
    graphs = _denser(logs, level, count, variogram, np.array([chosen]))
    if not graphs:
        if forced:
            raise InputError(f"the penalty {chosen:.3g} leaves too many edges: raise it")
        return tree
    denser = FittedGraph("eglearn", chosen, graphs[0], *model.complete(variogram, graphs[0]))
    # Where dependence is weak or fades, more edges fit the variogram and yet overstate chi.
    errors = [np.nansum(np.abs(model.chi_of(fit.variogram) - chi)) for fit in (denser, tree)]
    return denser if forced or errors[0] < errors[1] else tree


def _tree(variogram: np.ndarray, chi: np.ndarray, count: float) -> FittedGraph:
    """The spanning tree. An edge whose chi is plainly below the variogram's takes it from chi.

    Log ranks vary so little that independent columns show a variogram of 2, a chi of 0.48.
    """
    graph, implied = model.spanning_tree(variogram), model.chi_of(variogram)
    weaker = chi < implied - 3 * np.sqrt(implied * (1 - implied) / count)
    from_chi = (2 * ndtri(np.nan_to_num(chi).clip(_LEAST_CHI, 1) / 2)) ** 2
    lengths = np.where(graph & weaker, from_chi, variogram)
    return FittedGraph("tree", None, graph, *model.complete(lengths, graph))


def _least_gain(count: float, width: int) -> float:
    """What an edge must add: as in BIC, about what the best of many false ones would by chance."""
    return max(_LEAST_PER_EDGE, math.log(count * width) / (3 * count))


def _denser(
    logs: np.ndarray, level: float, count: float, variogram: np.ndarray, penalties: np.ndarray
) -> list[np.ndarray]:
    """EGlearn's graphs, connected by the tree and rid of weak edges, up to the first too dense."""
    from tailrace.dependence.eglearn import eglearn  # Loads numba, which a tree does not need.

    width, tree = len(variogram), model.spanning_tree(variogram)
    most = _MOST_EDGES_TRIED
    if len(penalties) > 1:
        most = min(most, _MOST_EDGES_PER_COLUMN * width)
    graphs = []
    for graph in eglearn(logs, level, penalties) | tree:
        if graph.sum() // 2 > most:
            break
        graphs.append(model.without_weak_edges(variogram, graph, _least_gain(count, width)))
    return graphs


def _held_out_penalty(
    logs: np.ndarray, folds: np.ndarray, level: float, count: float, kind: GraphKind
) -> float | None:
    """The penalty whose graphs do best on held-out rows, or None if the tree is as good."""
    width, scores = logs.shape[1], []
    for fold in range(_FOLDS):
        seen = logs[folds != fold]
        try:
            own = model.empirical_variogram(seen, level)
            held = model.empirical_variogram(logs[folds == fold], level)
        except InputError:
            continue  # The gaps or the extremes all fall in this fold.
        graphs = _denser(seen, level, count * (1 - 1 / _FOLDS), own, _PENALTIES)
        scores.append(
            [
                model.log_likelihood(model.complete(own, graph)[1], held)
                - _LEAST_PER_EDGE * graph.sum() / 2
                for graph in (model.spanning_tree(own), *graphs)
            ]
        )
    tree, *denser = [fmean(each) for each in zip(*scores, strict=False)] or [0.0]
    if kind == "auto" and max(denser, default=tree) <= tree + _LEAST_PER_COLUMN * width:
        return None
    return float(_PENALTIES[np.argmax(denser or [0])])
