"""Checks that a parsed model's fast operations agree with the model's own predictions."""

import pickle

import numpy as np
from numpy.testing import assert_allclose

from sklearn_xai import (
    AccumulatedLocalEffects,
    PartialDependence,
    PermutationImportance,
    SHAPExplainer,
)
from tests.support.oracles import marginal_worth, shapley_interactions, shapley_values


def assert_exact_shap(model, margin, background, rows, algorithm="linear", atol=1e-9):
    """Values and interactions, also with two columns in a group and the last one skipped."""
    n_columns = background.shape[1]
    weights = np.random.default_rng(0).uniform(size=background.shape[0])
    grouped = {"feature_groups": {"pair": [0, 1]}, "skip_features": [n_columns - 1]}
    for options, groups in [
        ({}, None),
        (grouped, [[0, 1], *([j] for j in range(2, n_columns - 1))]),
    ]:
        explainer = SHAPExplainer(model, response_method="raw", **options)
        explainer.fit(background, sample_weight=weights)
        assert explainer.algorithm_ == algorithm, explainer._model.obstacle
        values, pairs = explainer.explain(rows).values, explainer.interactions(rows).values
        for i in range(rows.shape[0]):
            worth = marginal_worth(margin, rows[i : i + 1], background, groups, weights)
            assert_allclose(values[i], shapley_values(worth), rtol=0, atol=atol)
            assert_allclose(pairs[i], shapley_interactions(worth), rtol=0, atol=atol)
    assert_allclose(pickle.loads(pickle.dumps(explainer)).explain(rows).values, values, atol=atol)


def assert_same_perturbations(model, X, y, algorithm="linear", **options):
    """The methods that perturb one feature give what they give through the model itself."""
    for method in (PartialDependence, AccumulatedLocalEffects, PermutationImportance):
        fast, brute = (
            method(model, algorithm=name, max_background=None, **options).fit(X, y)
            for name in ("auto", "brute")
        )
        assert fast.algorithm_ == algorithm
        assert_allclose(fast.transform(X[:5]), brute.transform(X[:5]), atol=1e-8)
        assert_allclose(fast.feature_importances_, brute.feature_importances_, atol=1e-8)
