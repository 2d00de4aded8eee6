"""What happens around every method: options, the choice of columns, checks and stored files."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from threadpoolctl import threadpool_info

import tailrace
from tailrace import InputError, training
from tailrace.evaluate.calibration import count_check, count_is_plausible
from tailrace.tasks.anomaly.train import skeleton as anomaly
from tailrace.tasks.quantile.train import skeleton as quantile
from tailrace.tasks.table import check_options, find_method, open_bundle
from tailrace.tasks.train import draft
from tailrace.training.export import ExportError, compare
from tailrace.training.naming import resolve_columns
from tailrace.training.run import Run, choose_device

COUNT = 300


@pytest.fixture
def frame():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(COUNT, 2)), columns=["x", "y"])


def prepared(frame, **options):
    task, skeleton = ("quantile", quantile) if "target" in options else ("anomaly", anomaly)
    run = Run(torch.device("cpu"), np.random.default_rng(0))
    dataset = skeleton.prepare(*resolve_columns(frame, check_options(task, "auto", options)), run)
    return dataset, [column.name for column in dataset.columns], run.notices


@pytest.mark.parametrize("task", ["quantile", "anomaly", "scenario"])
def test_the_default_method_comes_first(task):
    assert find_method(task).name == tailrace.methods(task)[0]


@pytest.mark.parametrize(
    ("task", "method", "options", "message"),
    [
        ("forecast", "auto", {}, "unknown task 'forecast'"),
        ("anomaly", "eqrn", {}, "choose from auto, .*knn"),
        ("quantile", "auto", {"target": None}, "needs a target"),
        ("scenario", "auto", {"target": "y"}, "takes no target"),
        ("anomaly", "knn", {"neighbors": 3}, "neighbors: unknown option"),
        ("scenario", "comet", {"steps": 10**9}, "steps"),
        ("anomaly", "auto", {"seed": -1}, "seed"),
    ],
)
def test_bad_jobs_are_refused(task, method, options, message):
    with pytest.raises(InputError, match=message):
        check_options(task, method, options)


def test_a_missing_extra_is_named(frame, monkeypatch):
    monkeypatch.setattr(training, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install 'tailrace\[train\]'"):
        tailrace.train(frame, task="anomaly")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_cuda_is_not_silently_replaced():
    assert choose_device("auto").type == "cpu"
    with pytest.raises(InputError, match="no usable CUDA"):
        choose_device("cuda")


def test_training_takes_one_thread_and_gives_the_others_back(frame):
    def threads():
        return {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info())}

    during, before = set(), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        draft(
            frame,
            task="quantile",
            method="unconditional",
            target="y",
            progress=lambda done, _: during.update(threads() if 0.4 < done < 0.8 else ()),
        )
        assert (during, torch.get_num_threads()) == ({1}, 2)
    finally:
        torch.set_num_threads(before)


def test_times_and_identifiers_are_left_out_with_a_warning(frame):
    frame = frame.assign(
        stamp=pd.date_range("2020", periods=COUNT).astype(str),
        name=[f"row {number}" for number in range(COUNT)],
        customer_id=np.random.default_rng(1).permutation(COUNT) * 7,
        counter=range(COUNT),
        empty=np.nan,
    )
    _, names, notices = prepared(frame)
    assert names == ["x", "y"]
    assert [notice.code for notice in notices] == ["unused_column"] * 5
    assert prepared(frame, columns=["counter", "x"])[1] == ["counter", "x"]


def test_years_are_a_trend_for_quantiles_only(frame):
    frame.index = pd.Index(np.arange(1700, 1700 + COUNT), name="year")
    assert prepared(frame, target="y")[1] == ["x", "year"]
    assert prepared(frame)[1] == ["x", "y"]


def test_timed_rows_are_sorted_and_held_out_in_blocks(frame):
    frame.index = pd.date_range("2020", periods=COUNT)
    dataset = prepared(frame)[0]
    assert prepared(frame.sample(frac=1, random_state=0))[0].sha256 == dataset.sha256
    assert np.count_nonzero(np.diff(dataset.folds(5, np.random.default_rng(0)))) == 19


def test_rows_without_a_target_are_left_out(frame):
    dataset, _, notices = prepared(frame.assign(y=frame.y.mask(frame.index < 20)), target="y")
    assert len(dataset.rows) == len(dataset.target_values) == COUNT - 20
    assert [notice.code for notice in notices] == ["missing_target"]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"target": "z"}, "no column 'z'; the columns are 'x', 'y'"),
        ({}, {"target": "y", "columns": ["x", "y"]}, "cannot also be"),
        ({"y": "high"}, {"target": "y"}, "must hold numbers"),
        ({"y": 1.0}, {"target": "y"}, "'y' is constant"),
        ({"x": np.nan}, {"target": "y"}, "no column to learn from"),
        ({"x": lambda f: f.x.astype(str).mask(f.index == 4, "oops")}, {}, "row 5: 'oops'"),
        ({"x": lambda f: f.x * 1j}, {}, "'x', row 1"),
    ],
)
def test_unusable_columns_are_named(frame, change, options, message):
    with pytest.raises(InputError, match=message):
        prepared(frame.assign(**change), **options)


@pytest.mark.parametrize("expected", [0.05, 1, 10, 100, 10_000])
def test_a_sound_model_passes_a_count_check(expected):
    low, high = stats.poisson(expected).interval(0.998)
    assert count_is_plausible(low, expected)
    assert count_is_plausible(high, expected)


def test_a_wrong_rate_fails_a_count_check():
    assert not count_is_plausible(250, 100)
    assert not count_is_plausible(30, 100)
    assert count_is_plausible(30, 100, may_be_low=True)


def test_one_long_flood_is_not_a_hundred_failures():
    events = np.arange(1000) < 100
    assert count_check("floods", events, 0.03, timed=True).passed
    assert not count_check("floods", events, 0.03, timed=False).passed


@pytest.fixture(scope="module")
def model():
    return tailrace.train(np.random.default_rng(0).normal(size=(COUNT, 2)), task="anomaly")


def test_a_graph_that_differs_from_torch_is_not_published(model):
    batch = np.random.default_rng(1).normal(size=(50, 2)).astype(np.float32)
    score = model.runtime.run(batch)["score"]
    assert compare(model.runtime, "rows", batch, {"score": score}) == 0
    with pytest.raises(ExportError, match="differs"):
        compare(model.runtime, "rows", batch, {"score": score * 1.05})


def test_damaged_and_future_bundles_are_refused(model, tmp_path):
    manifest = model.manifest.to_json()
    future = json.dumps(json.loads(manifest) | {"format_version": 99, "task": "new"}).encode()
    for files, message in [
        ((manifest, model.graph[:-1]), "model.onnx is damaged"),
        ((manifest[:-9], model.graph), "manifest is damaged"),
        ((future, model.graph), "format version 99"),
    ]:
        with pytest.raises(InputError, match=message):
            open_bundle(*files)
    with pytest.raises(InputError, match="no model in"):
        tailrace.load(tmp_path)
