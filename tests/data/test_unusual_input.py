"""Unusual containers, cells, labels and weights work, or get an error that names the remedy."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

import sklearn_xai as xai
from sklearn_xai import value_functions

METHODS = {
    "shap": xai.SHAPExplainer,
    "sampled background": partial(xai.SHAPExplainer, max_background=10),
    "conditional": partial(
        xai.SHAPExplainer, value_function=value_functions.Conditional(n_samples=32)
    ),
    "correlated": partial(xai.SHAPExplainer, feature_groups="correlated"),
    "lime": partial(xai.LIMEExplainer, n_samples=100),
    "slopes": partial(xai.LIMEExplainer, n_samples=100, discretize=False),
    "permutation": partial(xai.PermutationImportance, n_repeats=1, scoring="r2"),
    "gini": xai.GiniImportance,
    "dependence": xai.PartialDependence,
    "effects": xai.AccumulatedLocalEffects,
}
RNG = np.random.default_rng(0)
A = np.c_[RNG.normal(size=(40, 2)), RNG.integers(3, size=40)]
Y = A[:, 0] + A[:, 1] * A[:, 2]


def results(method, model, X, weights=None):
    fitted = METHODS[method](model).fit(X, Y, sample_weight=weights)
    found = [fitted.explain(X[:4]).values.ravel()]
    if method in ("permutation", "gini", "effects"):
        found.append(fitted.feature_importances_)
    return np.concatenate(found)


def torch_object(kind):
    torch = pytest.importorskip("torch")
    dataset = torch.utils.data.TensorDataset(torch.tensor(A))
    return dataset if kind == "dataset" else torch.utils.data.DataLoader(dataset)


NOT_TABLES = {
    "DataLoader": (lambda: torch_object("loader"), "torch.cat"),
    "TensorDataset": (lambda: torch_object("dataset"), "Pass the rows"),
    "DMatrix": (lambda: pytest.importorskip("xgboost").DMatrix(A), "Pass the rows"),
    "Dataset": (lambda: pytest.importorskip("lightgbm").Dataset(A), "Pass the rows"),
    "Pool": (lambda: pytest.importorskip("catboost").Pool(A), "Pass the rows"),
    "generator": (lambda: (row for row in A), "Pass the rows"),
    "str": (lambda: "rows.csv", "Pass the rows"),
    "dict": (lambda: dict(enumerate(A.T)), "pandas.DataFrame"),
    "DataFrameGroupBy": (lambda: pd.DataFrame(A).groupby(2), "get_group"),
    "Series": (lambda: pd.Series(A[0]), "is one row"),
    "list": (lambda: [[1, 2, 3], [4]], "same number of cells"),
}


@pytest.mark.parametrize("kind", NOT_TABLES)
def test_what_is_no_table_is_refused_with_a_remedy(kind):
    make, remedy = NOT_TABLES[kind]
    explainer = xai.SHAPExplainer(Ridge().fit(A, Y))
    for call in (explainer.fit, explainer.fit(A).explain):
        with pytest.raises((TypeError, ValueError), match=f"is a {kind}.*{remedy}"):
            call(make())


def test_a_tensor_that_records_gradients_is_a_table():
    tensor = pytest.importorskip("torch").tensor(A, requires_grad=True)
    model = Ridge().fit(A, Y)
    found = xai.SHAPExplainer(model).fit(tensor).explain(tensor).values
    assert_allclose(found, model.coef_ * (A - A.mean(axis=0)))


CELLS = {
    "list": lambda n: ["a"] * n,
    "array": np.ones,
    "dict": lambda n: {key: [key] for key in range(n)},
    "set": lambda n: set(range(n)),
    "tuple": lambda n: (0,) * n,
}


def lengths(X):
    cells = X["cells"].to_list()
    return np.c_[X["a"].to_numpy(), X["b"].to_numpy(), [len(cell) for cell in cells]]


def by_length(X):
    a, b, n = lengths(X).T
    return a + b * n


@pytest.mark.parametrize("kind", [*CELLS, "polars", "arrow"])
@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"gini"}))
def test_cells_that_cannot_be_hashed_are_levels(method, kind):
    def frame(make):
        cells = pd.Series([make(int(n)) for n in A[:, 2]], dtype=object)
        return pd.DataFrame({"a": A[:, 0], "b": A[:, 1], "cells": cells})

    X = frame(CELLS.get(kind, CELLS["list"]))
    if kind == "polars":
        X = pytest.importorskip("polars").from_pandas(X)
    elif kind == "arrow":
        X = pytest.importorskip("pyarrow").table(X).to_pandas(types_mapper=pd.ArrowDtype)
    text = frame(lambda n: "a" * n)
    assert_allclose(results(method, by_length, X), results(method, by_length, text), atol=1e-9)
    if method in ("dependence", "effects"):
        curves = METHODS[method](by_length).fit(X).curves("cells")
        assert sorted(map(len, curves.grid)) == [0, 1, 2]


def test_a_flow_on_polars_rows_is_that_on_pandas_rows():
    X = pd.DataFrame({"a": A[:, 0], "b": A[:, 1], "cells": [[1] * int(n) for n in A[:, 2]]})
    found, expected = (
        value_functions.ShapleyFlow(by_length, graph=[("cells", "b")]).fit(rows).transform(rows[:3])
        for rows in (pytest.importorskip("polars").from_pandas(X), X)
    )
    assert_allclose(found, expected)


LABELS = {
    "tuples": pd.MultiIndex.from_tuples([("a", "x"), ("a", "y"), ("b", "")]),
    "integers": [10, 30, 20],
    "timestamps": pd.date_range("2024", periods=3),
    "mixed": pd.Index(["a", 2.5, ("b", 1)], tupleize_cols=False),
    "missing": pd.Index([None, "", np.nan], dtype=object),
    "intervals": pd.interval_range(0, 3),
}


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize("method", METHODS)
def test_any_column_labels(method, kind):
    X = pd.DataFrame(A, columns=LABELS[kind])
    tree = DecisionTreeRegressor(max_depth=4, random_state=0).fit(A, Y)
    # scikit-learn's own models refuse labels that are partly strings.
    is_mixed = kind in ("mixed", "missing")
    model = (lambda rows: tree.predict(np.asarray(rows))) if is_mixed else tree
    if is_mixed and method == "gini":
        pytest.skip("Gini importance cannot see through a function.")
    assert_allclose(results(method, model, X), results(method, model, A), atol=1e-9)


@pytest.mark.parametrize("kind", LABELS)
def test_parameters_take_any_column_label(kind):
    X = pd.DataFrame(A, columns=LABELS[kind])
    first, _, last = X.columns

    def model(rows):
        return rows.to_numpy() @ [1, 2, 3]

    fitted = xai.PartialDependence(
        model, categorical_features=[last], feature_groups={"g": [first, 1]}
    )
    assert_allclose(np.diff(fitted.fit(X).curves(last).average), 3)
    assert fitted.curves((first, last)).average.shape == (40, 3)


COUNTS = RNG.integers(0, 4, size=40)
WEIGHTS = {
    "subnormal": (COUNTS * 2.0**-1070, COUNTS),
    "sum overflows": (COUNTS * 2.0**1022, COUNTS),
    "beyond int64": ([int(count) * 2**80 for count in COUNTS], COUNTS),
    "beyond float64": ([int(count) * 2**2000 for count in COUNTS], COUNTS),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("kind", WEIGHTS)
@pytest.mark.parametrize("method", METHODS)
def test_only_the_ratios_of_weights_count(method, kind):
    model = DecisionTreeRegressor(max_depth=4, random_state=0).fit(A, Y)
    extreme, plain = WEIGHTS[kind]
    assert_allclose(results(method, model, A, extreme), results(method, model, A, plain), atol=1e-9)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("contain", [np.array, sparse.csr_array])
@pytest.mark.parametrize("method", METHODS)
def test_weights_that_are_far_apart(method, contain):
    model = DecisionTreeRegressor(max_depth=4, random_state=0).fit(A, Y)
    found = results(method, model, contain(A), np.where(COUNTS, COUNTS * 1e300, 1e-300))
    assert np.isfinite(found).all()
    if method in ("shap", "dependence"):
        assert_allclose(found, results(method, model, contain(A), COUNTS), atol=1e-9)
