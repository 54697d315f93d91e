"""The small default background whose rows and weights are matched to the table."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_iris, make_friedman1
from sklearn.ensemble import RandomForestRegressor
from sklearn.multioutput import MultiOutputRegressor
from sklearn.svm import SVR

from sklearn_xai import SHAPExplainer
from sklearn_xai._data.background import MAX_PREDICTED
from sklearn_xai._data.matching import matched_background
from sklearn_xai._data.validation import as_table


def match(X, predict, weights=None, seed=0):
    def columns(rows):
        return np.asarray(predict(rows), dtype=float).reshape(rows.shape[0], -1)

    background = matched_background(as_table(X), weights, 100, np.random.default_rng(seed), columns)
    assert len(background) == 100
    assert background.weights.min() > 0
    assert background.weights.sum() == pytest.approx(1)
    return background.table.native, background.weights


@pytest.mark.parametrize(
    "model", [RandomForestRegressor(30, random_state=0), SVR(epsilon=2)], ids=["forest", "SVR"]
)
def test_it_halves_the_error_of_a_stratified_sample(model):
    X, y = make_friedman1(4000, n_features=14, random_state=0)
    model.fit(*((X[:200], y[:200]) if isinstance(model, SVR) else (X, y)))
    assert len(SHAPExplainer(model).fit(X).background_) == 100

    def values(size, seed=0):
        explainer = SHAPExplainer(model, max_background=size, random_state=seed)
        return explainer.fit(X).transform(X[:10])

    whole = values(None)
    matched, drawn = (
        sum(np.linalg.norm(values(size, seed) - whole) for seed in range(3))
        for size in ("auto", 100)
    )
    assert matched < drawn / 2


def test_it_depends_on_the_seed_but_not_on_the_output_or_the_groups():
    X, y = make_friedman1(400, n_features=5, random_state=0)
    model = MultiOutputRegressor(SVR()).fit(X[:50], np.column_stack([y, X[:, 4]])[:50])
    plain = SHAPExplainer(model).fit(X)
    for options in ({}, {"output": 1}, {"feature_groups": {"pair": [0, 1]}}):
        other = SHAPExplainer(model, **options).fit(X)
        np.testing.assert_array_equal(other.background_, plain.background_)
        np.testing.assert_array_equal(other.background_weights_, plain.background_weights_)
    X = np.random.default_rng(0).random((2000, 5))
    first, second = (SHAPExplainer(model, random_state=seed).fit(X) for seed in range(2))
    assert not np.array_equal(first.background_, second.background_)


def test_it_follows_the_weights():
    X = np.random.default_rng(0).normal(size=(3000, 3))
    weights = np.exp(X[:, 0]) * (X[:, 1] > 0)
    heavy = weights.argmax()
    weights[heavy] = weights.sum()
    rows, shares = match(X, lambda rows: rows.sum(axis=1), weights)
    assert (rows[:, 1] > 0).all()
    assert shares[rows[:, 0] == X[heavy, 0]] == pytest.approx(0.5, abs=0.02)
    np.testing.assert_allclose(shares @ rows, np.average(X, axis=0, weights=weights), atol=0.01)


def test_an_outlier_keeps_its_share_of_the_mean():
    X = np.random.default_rng(0).normal(size=(5000, 3))
    X[7, 0] = 1e9
    rows, shares = match(X, lambda rows: rows.sum(axis=1))
    assert shares @ rows[:, 0] == pytest.approx(X[:, 0].mean(), rel=0.01)


@pytest.mark.parametrize("scale", [0, 1e-200, 1e200])
def test_any_scale_of_predictions_and_any_number_of_duplicates(scale):
    X = np.tile(load_iris().data[:7], (100, 1))
    rows, shares = match(X, lambda rows: scale * rows[:, :2])
    if scale:
        np.testing.assert_allclose(shares @ rows, X.mean(axis=0), rtol=1e-3)


@pytest.mark.parametrize("container", ["pandas", "polars", "objects"])
def test_it_matches_levels_and_missing_values(container):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "level": rng.choice(["a", "b", "c"], 2000, p=[0.7, 0.27, 0.03]),
            "gaps": rng.choice([np.nan, 1, 2, np.inf], 2000),
            "name": [f"row {i}" for i in range(2000)],
            "empty": np.nan,
            "flag": rng.random(2000) < 0.2,
        }
    )
    if container == "polars":
        X = pytest.importorskip("polars").DataFrame(frame.to_dict("list"))
    elif container == "objects":
        X = frame.to_numpy()
    else:
        X = frame.assign(day=pd.date_range("2020", periods=2000), lists=[[1]] * 2000)
        X = X.astype({"level": "category"})

    def indicators(rows):
        cells = np.asarray(rows)
        columns = cells[:, 0] == "c", cells[:, 0] == "b", pd.isna(cells[:, 1]), cells[:, 4]
        return np.column_stack(columns).astype(float)

    rows, shares = match(X, lambda rows: indicators(rows) @ [3, -1, 2, 1])
    assert type(rows) is type(X)
    np.testing.assert_allclose(shares @ indicators(rows), indicators(X).mean(axis=0), atol=0.003)


@pytest.mark.parametrize("n_columns", [300, 1_000_000])
def test_it_finds_the_columns_that_matter_in_a_wide_table(n_columns):
    rng = np.random.default_rng(0)
    cells = rng.integers(2000, size=20_000), rng.integers(n_columns - 3, size=20_000)
    noise = sparse.csr_matrix((np.ones(20_000), cells), shape=(2000, n_columns - 3))
    signal = rng.random((2000, 3)) < 0.3
    X = sparse.hstack([noise, sparse.csr_matrix(signal)], format="csr")
    for table in [X, X.toarray()] if n_columns == 300 else [X]:
        rows, shares = match(table, lambda rows: rows[:, -3:] @ np.array([1, -1, 1]))
        np.testing.assert_allclose(shares @ rows[:, -3:], signal.mean(axis=0), atol=0.005)


def test_a_long_table_costs_a_bounded_number_of_predictions():
    X, counts = np.random.default_rng(0).random((1_000_000, 2)), []
    rows, shares = match(X, lambda rows: counts.append(len(rows)) or rows.sum(axis=1))
    assert counts == [MAX_PREDICTED]
    np.testing.assert_allclose(shares @ rows, 0.5, atol=0.01)
