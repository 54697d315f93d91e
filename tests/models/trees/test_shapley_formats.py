"""Every kind of tree model, against enumeration of its own predictions and against its own SHAP."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.utils import _safe_indexing

from sklearn_xai import SHAPExplainer
from sklearn_xai._models.registry import find_reader
from tests.support.oracles import marginal_worth, shapley_interactions, shapley_values
from tests.support.tree_models import TREE_CASES, UNSUPPORTED_CASES

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def rows(X, start, stop):
    return X[start:stop] if not hasattr(X, "iloc") else _safe_indexing(X, slice(start, stop))


def explained(explainer, model):
    """The library's own margin, in the columns that the explainer shows."""
    margin = find_reader(model).margin
    return lambda X: explainer._response.outputs(margin(X))


@pytest.mark.parametrize("case", TREE_CASES)
def test_values_are_those_of_the_model(case):
    model, X = TREE_CASES[case]()
    background, row = rows(X, 0, 6), rows(X, 7, 8)
    explainer = SHAPExplainer(model, algorithm="tree").fit(background)
    predict = explained(explainer, model)
    predictions = predict(X)
    tolerance = (1e-5 if "xgb" in case else 1e-9) * max(np.abs(predictions).max(), 1)

    worth = marginal_worth(predict, row, background)
    expected = shapley_interactions(worth)
    assert_allclose(explainer.transform(row)[0], expected.sum(axis=1).ravel(), atol=tolerance)
    assert_allclose(explainer.interactions(row).values.ravel(), expected.ravel(), atol=tolerance)

    for value_function in ("marginal", "tree_path"):
        explanation = SHAPExplainer(model, value_function=value_function).fit(X).explain(X)
        totals = explanation.base_values + explanation.values.sum(axis=1)
        assert_allclose(totals.reshape(predictions.shape), predictions, atol=tolerance)


@pytest.mark.parametrize("case", UNSUPPORTED_CASES)
def test_what_trees_cannot_represent_takes_the_any_model_algorithm(case):
    model, X = UNSUPPORTED_CASES[case]()
    background, row = rows(X, 0, 6), rows(X, 7, 8)
    reason = "infinity" if "unmet" in case else f"model: (it|{type(model).__name__}'s)"
    for options in ({"algorithm": "tree"}, {"value_function": "tree_path"}):
        with pytest.raises(ValueError, match=reason):
            SHAPExplainer(model, **options).fit(background)
    if case == "catboost_unmet_class":
        return  # Its margin is minus infinity for that class.
    explainer = SHAPExplainer(model).fit(background)
    assert explainer.algorithm_ == "exact"
    expected = shapley_values(marginal_worth(explained(explainer, model), row, background))
    assert_allclose(explainer.transform(row)[0], expected.ravel(), atol=1e-9)


def own_values(library, model, X):
    if library == "xgboost":
        import xgboost

        return model.get_booster().predict(xgboost.DMatrix(X), pred_contribs=True)
    if library == "lightgbm":
        return model.predict(X, pred_contrib=True)
    import catboost

    return model.get_feature_importance(catboost.Pool(X), type="ShapValues")


@pytest.mark.parametrize("n_rows", [1, 300])
@pytest.mark.parametrize(
    ("library", "name", "options"),
    [
        ("xgboost", "XGBRegressor", {"n_jobs": 1}),
        ("lightgbm", "LGBMRegressor", {"n_jobs": 1, "verbose": -1}),
        ("catboost", "CatBoostRegressor", {"verbose": 0, "allow_writing_files": False}),
        (
            "catboost",
            "CatBoostRegressor",
            {"verbose": 0, "allow_writing_files": False, "grow_policy": "Depthwise", "depth": 2},
        ),
    ],
)
def test_tree_path_equals_the_boosters_own_values(library, name, options, n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 6)).round(1)
    y = 5 + X[:, 0] * X[:, 1] + np.sin(X[:, 2]) + (X[:, 3] > 0) * X[:, 4]
    X[rng.random(X.shape) < 0.1] = np.nan
    model = getattr(pytest.importorskip(library), name)(n_estimators=8, **options)
    model.fit(X, y, sample_weight=rng.integers(1, 4, 300))
    explanation = SHAPExplainer(model, value_function="tree_path").fit(X).explain(X[:n_rows])
    found = np.column_stack([explanation.values, explanation.base_values])
    tolerance = 1e-5 if library == "xgboost" else 1e-9
    assert_allclose(found, own_values(library, model, X[:n_rows]), atol=tolerance)
