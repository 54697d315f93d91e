"""Segments hold the rows that their conditions say, and their intervals are honest."""

import operator

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from sklearn_xai._data.validation import as_table
from sklearn_xai._reports.segments import named_segments, weakest_segments
from tests.support.held_out import held_out_of, twice

SIGNS = {"≤": operator.le, "<": operator.lt, "≥": operator.ge, ">": operator.gt, "=": operator.eq}


def customers(n=4000):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "tenure": rng.integers(0, 73, n),
            "plan": rng.choice(["basic", "plus", "pro", None], n, p=[0.4, 0.3, 0.25, 0.05]),
            "income": np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(10, 1, n)),
            "joined": pd.Timestamp("2015") + pd.to_timedelta(rng.integers(0, 10**8, n), "s"),
            "rate": (rng.integers(-3, 30, n) / 10).astype(np.float32),
            "gain": pd.array(np.where(rng.random(n) < 0.9, 0, rng.integers(1, 9999, n)), "Int64"),
            "active": rng.random(n) < 0.9,
        }
    ).set_axis(np.arange(n) // 2)


def meets(X, conditions):
    """The rows that the conditions describe, from their text alone."""
    inside = np.ones(len(X), dtype=bool)
    for feature, text in conditions:
        column = X[feature]
        if text.endswith("missing"):
            inside &= column.isna().to_numpy() == (text == "is missing")
            continue
        for part in text.split(" and "):
            value = part[2:].replace(",", "").replace("−", "-")
            value = float(value) if column.dtype.kind in "iuf" else value
            cells = column.astype(str) if column.dtype == bool else column
            inside &= SIGNS[part[0]](cells, value).to_numpy(dtype=bool)
    return inside


def errors_of(scale, seed=1, weights=None):
    noise = np.random.default_rng(seed).normal(size=len(scale))
    return held_out_of(scale * noise, {"m": np.zeros(len(scale))}, weights)


def test_named_segments_divide_the_rows_as_their_text_says():
    X = customers()
    held_out = twice(errors_of(np.ones(len(X))))
    for position, name in enumerate(X):
        segments = named_segments(as_table(X), held_out, [position])
        assert 2 <= len(segments) <= 5 and sum(s.n_rows for s in segments) == len(X), name
        for segment in segments:
            inside = meets(X, segment.conditions)
            assert segment.positions.tolist() == np.flatnonzero(np.tile(inside, 2)).tolist()
            assert segment.share == pytest.approx(inside.mean())


def test_no_condition_shows_a_value_that_few_rows_have():
    X = pd.DataFrame({"name": [f"n{i}" for i in range(200)], "number": np.arange(200) * 10.0})
    X["city"], X["empty"] = ["Oslo"] * 186 + ["Bodø"] * 9 + ["Vik"] * 5, np.nan
    X["wait"] = pd.to_timedelta(np.arange(200) % 2, "D")
    segments = named_segments(as_table(X), twice(errors_of(np.ones(200))), [0, 1, 2, 3, 4])
    texts = {
        name: [s.conditions[0].text for s in segments if s.conditions[0][0] == name] for name in X
    }
    assert texts["name"] == ["is a rarer level"] and texts["empty"] == ["is missing"]
    assert texts["city"] == ["= Oslo", "is a rarer level"]
    assert texts["wait"] == ["= 0 days", "= 1 days"]
    edges = [float(text.split()[-1]) for text in texts["number"]]
    assert len(edges) == 4 and not X["number"].isin(edges).any()


@pytest.mark.parametrize(
    "planted",
    [
        [("tenure", "≤ 10"), ("plan", "= basic")],
        [("income", "is missing")],
        [("joined", "≥ 2017-07-01")],
        [("rate", "> 1 and ≤ 1.5")],
    ],
)
def test_a_planted_segment_comes_first(planted):
    X = customers()
    truth = meets(X, planted)
    held_out = errors_of(1 + 2.0 * truth)
    found = weakest_segments(as_table(X), held_out, "m", 0)
    worst = found.iloc[0]
    inside = meets(X, worst.conditions)
    assert [c.feature for c in worst.conditions] == [feature for feature, _ in planted]
    assert (inside & truth).sum() / (inside | truth).sum() > 0.75
    assert worst.n_rows == inside.sum() and worst.is_clear
    expected = np.mean(1 + 2 * truth[inside]) * np.sqrt(2 / np.pi)
    assert worst.loss == pytest.approx(expected, abs=worst.high - worst.low)
    again = weakest_segments(as_table(X), twice(held_out), "m", 0)
    pd.testing.assert_frame_equal(again.drop(columns="positions"), found.drop(columns="positions"))


def test_weights_decide_which_rows_count():
    X = customers()
    weights = np.where(X["active"], 1, 1e-9)
    scale = 1 + 9.0 * ~X["active"].to_numpy() + meets(X, [("plan", "= pro")])
    found = weakest_segments(as_table(X), errors_of(scale, weights=weights), "m", 0)
    assert found.conditions[0] == (("plan", "= pro"),)
    assert found.loss[0] == pytest.approx(2 * np.sqrt(2 / np.pi), rel=0.1)


@pytest.mark.parametrize("is_sparse", [True, False])
def test_the_column_is_found_among_many(is_sparse):
    X = sparse.random(1500, 600, density=0.06, format="csr", random_state=0).ceil()
    held_out = errors_of(1 + 3 * X[:, [555]].toarray().ravel())
    found = weakest_segments(as_table(X if is_sparse else X.toarray()), held_out, "m", 0)
    assert found.conditions[0] == (("x555", "= 1"),)


def simulate(kind, seed, n=800):
    """Whether all intervals cover their segments' expected losses, and whether any is clear."""
    rng = np.random.default_rng(seed)
    X, groups = rng.normal(size=(n, 4)), None
    if kind == "classes":
        p = 1 / (1 + np.exp(2 - X[:, 0]))
        held_out = held_out_of(1 * (rng.random(n) < p), {"m": p}, classes=[0, 1])
        expected = p * (1 - p)
    else:
        expected, losses = np.ones(n), rng.exponential(size=n)
        if kind == "groups":  # A group's rows share their features and most of their loss.
            groups = np.arange(n) // 8
            X, losses = X[groups], 0.8 * losses[groups] + 0.2 * losses
        held_out = held_out_of(losses, {"m": np.zeros(n)})
    found = weakest_segments(as_table(X), held_out, "m", seed, groups)
    covers = all(s.low <= expected[s.positions].mean() <= s.high for s in found.itertuples())
    return covers, found.is_clear.any()


@pytest.mark.parametrize("kind", ["noise", "groups", "classes"])
def test_intervals_allow_for_the_search(kind):
    covers, is_clear = np.mean([simulate(kind, seed) for seed in range(60)], axis=0)
    assert covers >= 0.9
    assert is_clear > 0.8 if kind == "classes" else is_clear <= 0.05


def test_few_rows_or_no_errors_give_no_segment():
    X = customers(300)
    assert weakest_segments(as_table(X), errors_of(np.zeros(300)), "m", 0).empty
    assert weakest_segments(as_table(X[:40]), errors_of(np.ones(40)), "m", 0).empty
    assert weakest_segments(as_table(X), errors_of(np.ones(300)), "m", 0, np.zeros(300)).empty
