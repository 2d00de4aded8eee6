"""A dependence analysis as plain JSON types."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import shortest_path

from tailrace.data.notes import listed
from tailrace.dependence.answer_schema import DependenceAnswer
from tailrace.dependence.husler_reiss import covariance_of
from tailrace.dependence.parts import DependenceParts
from tailrace.dependence.table import coordinates_of
from tailrace.errors import InputError, Notice

_CURVES = 6
_MOST_LOADINGS = 20
_DECIMALS = 6
_POOR_FIT = 0.15


def dependence_answer(found: DependenceParts) -> DependenceAnswer:
    options, notices = found.options, list(found.warnings)

    def part(make: Callable[[DependenceParts], Any], *asked: str) -> Any:
        """A part that the data cannot give is left out, unless an option asks for it."""
        try:
            return make(found)
        except InputError as error:
            if any(getattr(options, name) not in (None, "auto") for name in asked):
                raise
            notices.append(Notice("left_out", f"Left out: {error}."))
            return None

    pairs, count = found.pairs, len(found.columns)
    graph = part(_graph, "graph", "penalty")
    components, clusters = part(_components, "rank"), part(_clusters, "clusters")
    if (every := count * (count - 1) // 2) > options.most_pairs:
        message = f"Of {every:,} pairs, the {options.most_pairs:,} with the highest chi are tested."
        notices.append(Notice("pairs_left_out", message))
    own = pairs[pairs["tail"] == options.tail]
    apart = own[own["verdict"] == "independent"]
    if graph and (weak := sorted({*zip(apart.a, apart.b, strict=True)} & {*found.edges}, key=str)):
        message = (
            "The graph takes all columns to be dependent and must connect them, but these of its "
            f"edges join independent ones: {listed((f'{a} - {b}' for a, b in weak), 5)}."
        )
        notices.append(Notice("independent_edges", message))
    if graph and (graph["chi_error"] or 0) > _POOR_FIT:
        message = "The graph's model fits poorly: trust the empirical chi, not the fitted one."
        notices.append(Notice("poor_graph", message))
    settings = options.model_dump(mode="json", exclude={"columns", "coordinates"})
    answer = {
        "columns": [*map(str, found.columns)],
        "rows": found.rows,
        "chi": _plain(found.chi),
        "pairs": _records(pairs),
        "curves": _curves(found, own),
        "graph": graph,
        "components": components,
        "clusters": clusters or [],
        "settings": settings
        | {"probability": found.probability, "mapped": bool(options.coordinates)},
        "warnings": [notice._asdict() for notice in dict.fromkeys(notices)],
    }
    return cast(DependenceAnswer, answer)


def _plain(values: Any) -> Any:
    numbers = np.asarray(values, dtype=np.float64).round(_DECIMALS)
    return np.where(np.isfinite(numbers), numbers, None).tolist()  # type: ignore[call-overload]


def _records(pairs: pd.DataFrame) -> list[dict[str, Any]]:
    columns = {
        str(name): _plain(column) if column.dtype.kind == "f" else column.tolist()
        for name, column in pairs.assign(a=pairs.a.map(str), b=pairs.b.map(str)).items()
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _curves(found: DependenceParts, pairs: pd.DataFrame) -> list[dict[str, Any]]:
    """The curves of a few pairs, spread evenly from the strongest to the weakest."""
    known = pairs.dropna(subset="chi")
    evenly = np.linspace(0, len(known) - 1, min(_CURVES, len(known)))
    chosen = known.iloc[evenly.round().astype(int)]
    return [
        {"a": str(a), "b": str(b), "tail": tail}
        | {str(name): _plain(part) for name, part in found.curves(a, b, tail).reset_index().items()}
        for tail in found.pairs["tail"].unique()
        for a, b in zip(chosen.a, chosen.b, strict=True)
    ]


def _graph(found: DependenceParts) -> dict[str, Any]:
    model, places = found.graph, found.options.coordinates
    at = {label: number for number, label in enumerate(found.columns)}
    first, second = np.array([(at[a], at[b]) for a, b in model.edges]).T
    chi, variogram = (_plain(m.to_numpy()[first, second]) for m in (found.chi, model.variogram))
    errors = (model.chi - found.chi).abs().to_numpy()[np.triu_indices(len(at), 1)]
    positions = coordinates_of(found.columns, places) if places else _layout(first, second, len(at))
    return {
        "method": model.method,
        "penalty": model.penalty,
        "edges": [
            {"a": str(a), "b": str(b), "chi": share, "variogram": spread}
            for (a, b), share, spread in zip(model.edges, chi, variogram, strict=True)
        ],
        "chi_error": _plain(pd.Series(errors).mean()),
        "positions": positions,
    }


def _layout(first: np.ndarray, second: np.ndarray, count: int) -> list[list[float]]:
    """A layout whose distances approximate those in the graph, by stress majorisation."""
    links = np.zeros((count, count))
    links[first, second] = 1
    hops = shortest_path(links, directed=False, unweighted=True)
    values, vectors = np.linalg.eigh(covariance_of(hops**2))
    places = vectors[:, :-3:-1] * np.sqrt(values[:-3:-1].clip(min=0))
    places += np.random.default_rng(0).normal(0, 0.05, places.shape)
    pulls = np.divide(1, hops, out=np.zeros_like(hops), where=hops > 0)
    inverse = np.linalg.inv(np.diag((pulls**2).sum(axis=1)) - pulls**2 + 1 / count)
    for _ in range(100 if count <= 300 else 20):
        ratios = pulls / (np.hypot(*(places.T[:, None] - places.T[:, :, None])) + 1e-9)
        places = inverse @ (ratios.sum(axis=1, keepdims=True) * places - ratios @ places)
    return _plain(places)


def _components(found: DependenceParts) -> dict[str, Any]:
    rank, loadings, explained = found.components
    shown = found.options.rank or _MOST_LOADINGS
    return {"rank": rank, "explained": _plain(explained), "loadings": _plain(loadings.T[:shown])}


def _clusters(found: DependenceParts) -> list[dict[str, Any]]:
    centres, shares, members = found.clusters
    return [
        {"share": share, "columns": [*map(str, labels)], "centre": centre}
        for share, labels, centre in zip(_plain(shares), members, _plain(centres), strict=True)
    ]
