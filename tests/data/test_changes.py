import numpy as np
import pandas as pd
import pytest

import tailrace
from tailrace.data.files import source
from tailrace.data.reader import read_chunks

RETURNS = np.random.default_rng(0).normal(0, 0.01, (600, 2))
DAYS = pd.date_range("2020-01-01", periods=600, name="date")
PRICES = pd.DataFrame(100 * np.cumprod(1 + RETURNS, axis=0), DAYS, ["a", "b"])


def codes(found):
    return [notice.code for notice in found.warnings]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("relative", RETURNS), ("log", np.log1p(RETURNS)), ("difference", PRICES.diff().to_numpy())],
)
def test_changes_follow_time_whatever_the_order_of_rows(kind, expected):
    frame = tailrace.read(PRICES[::-1].to_csv().encode(), changes=kind)
    np.testing.assert_allclose(frame, expected[1:], atol=1e-12)
    assert frame.index[0] == DAYS[1]


def test_changes_carry_on_across_chunks(monkeypatch):
    content = PRICES[:60].to_csv().encode()
    whole = tailrace.read(content, changes="log")
    monkeypatch.setattr(source, "BLOCK_BYTES", 1000)
    pd.testing.assert_frame_equal(pd.concat(read_chunks(content, changes="log")), whole)
    with pytest.raises(tailrace.InputError, match="oldest first"):
        list(read_chunks(PRICES[::-1].to_csv().encode(), changes="log"))


def test_a_counter_gives_its_rate_through_a_reset_and_a_missed_scrape():
    content = b"time,total\n1700000000,100\n1700000010,120\n1700000030,160\n1700000040,20\n"
    assert tailrace.read(content, changes="counter")["total"].tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("content", "message"), [(b"x\n1\n-2\n3\n", "negative values"), (b"x\n1\n", "two rows")]
)
def test_values_without_a_relative_change_are_refused(content, message):
    with pytest.raises(tailrace.InputError, match=message):
        tailrace.fit(tailrace.read(content, changes="relative"))


def test_prices_and_counters_are_told_from_their_changes():
    assert codes(tailrace.extremal_dependence(PRICES)) == ["wandering"]
    assert codes(tailrace.extremal_dependence(RETURNS)) == []
    counts = np.random.default_rng(0).poisson(3, 600)
    assert "counter" in codes(tailrace.Stream().observe(counts.cumsum() % 1000))
    assert "counter" not in codes(tailrace.Stream().observe(counts))
