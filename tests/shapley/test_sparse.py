"""The algorithm for any model, on sparse rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sklearn_xai import SHAPExplainer
from tests.support.memory import peak_bytes, sparse_table
from tests.support.oracles import marginal_worth, shapley_values


def few_values(n_rows, n_columns, seed=0):
    """Rows often share a stored value, and the first is empty."""
    X = np.random.default_rng(seed).choice([0, 0, 0, 1, 2.5], size=(n_rows, n_columns))
    X[0] = 0
    return X


def wavy(X):
    X = X.toarray() if sparse.issparse(X) else X
    return np.tanh(X @ np.linspace(-1, 1, X.shape[1])) * (1 + X[:, 0] * X[:, -1])


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csr_matrix])
def test_values_are_those_of_enumeration(kind):
    X = few_values(12, 6)
    found = SHAPExplainer(wavy).fit(kind(X[:8])).transform(kind(X))
    expected = [shapley_values(marginal_worth(wavy, row, X[:8])) for row in X[:, None]]
    assert_allclose(found, np.reshape(expected, found.shape), atol=1e-12)


@pytest.mark.parametrize("n_columns", [7, 30])
@pytest.mark.parametrize(
    "options", [{}, {"skip_features": [1, 4]}, {"feature_groups": {"g": [0, 3, 5]}}]
)
def test_a_sparse_table_gives_the_dense_one_s_explanation(n_columns, options):
    X = few_values(20, n_columns)
    found, expected = (
        SHAPExplainer(wavy, **options).fit(table[:12]).explain(table[10:14])
        for table in (sparse.csr_array(X), X)
    )
    assert_allclose(found.values, expected.values, atol=1e-10)
    assert_allclose(found.base_values, expected.base_values, atol=1e-12)


def test_interactions_are_those_of_the_dense_table():
    X = few_values(9, 5)
    found, expected = (
        SHAPExplainer(wavy).fit(table).interactions(table).values
        for table in (sparse.csr_array(X), X)
    )
    assert_allclose(found, expected, atol=1e-12)


def test_a_stored_zero_is_not_an_absent_entry():
    row = sparse.csr_array(([0.0], [1], [0, 1]), shape=(1, 3))
    explainer = SHAPExplainer(lambda X: np.diff(X.indptr)).fit(sparse.csr_array((2, 3)))
    assert_allclose(explainer.transform(row), [[0, 1, 0]])


def test_the_work_follows_the_entries_and_not_the_width():
    X, _ = sparse_table(100, 20_000)
    slopes, asked = np.linspace(1, 2, X.shape[1]), []

    def model(rows):
        asked.append(rows.shape[0])
        return rows @ slopes

    explainer = SHAPExplainer(model).fit(X)
    assert peak_bytes(lambda: explainer.transform(X[:2])) < 100e6
    assert sum(asked) < 2 * 100_000
    full = sparse.csr_array(np.where(np.arange(X.shape[1]) < 5000, 1.0, 0)[None])
    for row in (X[:1], full):
        explanation = explainer.explain(row)
        assert_allclose(explanation.values.sum(), (row @ slopes)[0] - (X @ slopes).mean())
    assert_allclose(explainer.transform(X[:1]), slopes * (X[:1] - X.mean(axis=0)), atol=1e-9)


def test_a_pipeline_that_encodes_to_sparse_columns():
    X = pd.DataFrame(few_values(40, 4)).add_prefix("x")
    encoder = make_column_transformer(
        (OneHotEncoder(), ["x0", "x1"]), remainder="passthrough", sparse_threshold=1
    )
    model = make_pipeline(encoder, KNeighborsRegressor(40, weights=lambda d: np.exp(-d)))
    model.fit(X, wavy(X.to_numpy()))
    expected = shapley_values(marginal_worth(model.predict, X[9:10], X[:6]))
    found = SHAPExplainer(model).fit(X[:6]).transform(X[9:10])
    assert_allclose(found[0], np.ravel(expected), atol=1e-10)


def test_long_texts_are_not_held_once_for_each_background_row():
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in rng.integers(5000, size=200)) for _ in range(100)]
    X, y = pd.DataFrame({"text": texts, "x": rng.random(100)}), np.arange(100) % 2
    encoder = make_column_transformer((TfidfVectorizer(), "text"), remainder="passthrough")
    model = make_pipeline(encoder, MultinomialNB()).fit(X, y)
    explainer = SHAPExplainer(model.predict_proba, output=1).fit(X[:3])
    expected = explainer.transform(X[:9])
    assert_allclose(SHAPExplainer(model).fit(X[:3]).transform(X[:9]), expected, atol=1e-12)
    explainer = SHAPExplainer(model).fit(X)
    assert peak_bytes(lambda: explainer.transform(X)) < 150e6


def test_clustering_too_many_columns_is_refused_with_its_size():
    X, _ = sparse_table(100, 50_000)
    with pytest.raises(MemoryError, match=r"20 GB.*fewer columns"):
        SHAPExplainer(lambda X: X.sum(axis=1), feature_groups="correlated").fit(X)


def test_correlated_sparse_columns_are_found_without_a_dense_copy():
    X, _ = sparse_table(5000, 1000)
    X = sparse.hstack([X, -X[:, [7, 900]]], format="csr")
    explainer = SHAPExplainer(lambda X: X.sum(axis=1), feature_groups="correlated")
    assert peak_bytes(lambda: explainer.fit(X)) < X.shape[0] * X.shape[1] * 8
    groups = [group for group in explainer.feature_groups_.values() if len(group) > 1]
    assert groups == [["x7", "x1000"], ["x900", "x1001"]]
