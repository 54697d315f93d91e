"""Batches follow the widest table that a model makes, and members share one encoded table."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import BaggingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, PolynomialFeatures, StandardScaler

import sklearn_xai as xai
from tests.support.memory import peak_bytes

X = np.random.default_rng(0).normal(size=(600, 8))
y = X[:, 0] * X[:, 1] + X[:, 2]
CALLS = {
    "shap": lambda model: xai.SHAPExplainer(model).fit(X).transform(X[:2]),
    "lime": lambda model: xai.LIMEExplainer(model).fit(X).transform(X[:2]),
    "scores": lambda model: xai.PermutationImportance(model).fit(X, y).importances_,
    "pdp": lambda model: xai.PartialDependence(model).fit(X).curves(0).average,
    "ale": lambda model: xai.AccumulatedLocalEffects(model).fit(X).curves(0).average,
}
WIDE = {
    "mixing": make_pipeline(PolynomialFeatures(4), Ridge()),
    "by column": make_pipeline(KBinsDiscretizer(60, encode="onehot-dense"), Ridge()),
    "inside a wrapper": TransformedTargetRegressor(
        make_pipeline(PolynomialFeatures(4), Ridge()), func=np.arcsinh, inverse_func=np.sinh
    ),
}


def spy_on(monkeypatch, kind):
    sizes, transform = [], kind.transform
    monkeypatch.setattr(kind, "transform", lambda s, X: sizes.append(len(X)) or transform(s, X))
    return sizes


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("case", WIDE)
def test_no_table_outgrows_the_working_memory(case, call, monkeypatch):
    model = WIDE[case].fit(X, y)
    expected = CALLS[call](model)
    sizes = spy_on(monkeypatch, KBinsDiscretizer if case == "by column" else PolynomialFeatures)
    with config_context(working_memory=1):
        found = CALLS[call](model)
    assert 480 * 8 * max(sizes) <= 2**20
    assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("call", CALLS)
def test_the_steps_before_an_ensemble_do_not_run_for_each_member(call, monkeypatch):
    counts = []
    for n_members in (2, 20):
        model = make_pipeline(StandardScaler(), BaggingRegressor(Ridge(), n_members)).fit(X, y)
        sizes = spy_on(monkeypatch, StandardScaler)
        CALLS[call](model)
        counts.append(len(sizes))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("method", [xai.PartialDependence, xai.SHAPExplainer])
def test_memory_does_not_grow_with_the_members(method):
    rows = np.random.default_rng(0).normal(size=(20_000, 20))
    model = BaggingRegressor(Ridge(), 60, max_samples=100).fit(rows, rows[:, 0])
    method(model).fit(rows[:9]).transform(rows[:9])
    assert peak_bytes(lambda: method(model).fit(rows).transform(rows)) < 12 * rows.nbytes
