"""Reasons in one direction, rows by label, other names, and predictions after the link."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    AdaBoostClassifier,
    GradientBoostingClassifier,
    IsolationForest,
    RandomForestClassifier,
    StackingClassifier,
)
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import PowerTransformer
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

from sklearn_xai import LIMEExplainer, SHAPExplainer
from tests.support.pictures import explanation_of

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(60, 4)), columns=list("abcd"))
SCORE = X @ [1.0, -2.0, 0.5, 0.0] + RNG.normal(size=60)


@pytest.mark.parametrize(("direction", "sign"), [("positive", 1), ("negative", -1), ("both", 0)])
@pytest.mark.parametrize("exclude", [None, "b", ["a", 2]])
def test_reasons_are_those_of_a_loop_over_the_rows(direction, sign, exclude):
    values = (X * [1, -2, 0.5, 0]).set_axis(["same"] * 60)
    top = explanation_of(values, X.set_axis(values.index)).top_features(
        3, direction, exclude=exclude
    )
    assert top.index.equals(values.index) and top.shape == (60, 9)
    allowed = values.drop(columns=["a", "c"] if isinstance(exclude, list) else exclude or [])
    for row in range(60):
        own = allowed.iloc[row]
        own = own[sign * own > 0] if sign else own
        names = own.abs().sort_values(ascending=False).index[:3]
        slots = top.iloc[row].to_numpy().reshape(3, 3)
        assert slots[: len(names)].tolist() == [[n, X[n][row], own[n]] for n in names]
        assert pd.isna(slots[len(names) :]).all()


def test_rounding_is_no_reason_and_bad_options_are_refused():
    explanation = explanation_of([[1e-17, -1.0]])
    assert explanation.top_features(1, "positive").isna().all(axis=None)
    assert explanation[:0].top_features(2, "negative").shape == (0, 6)
    with pytest.raises(ValueError, match="direction must be one of"):
        explanation.top_features(direction="up")
    with pytest.raises(ValueError, match="exclude names 'x11'"):
        explanation.top_features(exclude="x11")


@pytest.mark.parametrize(
    ("index", "keys"),
    [
        (pd.Index(range(60)[::-1]), [3, [5, 2], slice(9, 4), pd.Index([7, 1]), []]),
        (pd.Index(list("uvw") * 20), ["v", ["w", "u"], X.a.to_numpy() > 0]),
        (pd.MultiIndex.from_product([list("uv"), range(30)]), ["v", ("v", 3), [("u", 1)]]),
        (pd.date_range("2020", periods=60), ["2020-02", slice("2020-01-05", "2020-01-09")]),
    ],
)
def test_loc_selects_the_rows_that_pandas_does(index, keys):
    data = X.set_axis(index)
    explanation = explanation_of(data, data)
    for key in keys:
        assert_array_equal(explanation.loc[key].values, np.atleast_2d(data.loc[key]))
        assert_array_equal(explanation.loc[key].data, explanation.loc[key].values)
    with pytest.raises(KeyError, match="by index label"):
        explanation.loc[["1999"]]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, pl.DataFrame])
def test_a_list_names_the_columns_of_any_container(container):
    data = container(np.array([[1.0, 0, 7], [0, 1, 8]]))
    plain = explanation_of([[1, 2, 0.5], [3, 1, 0.5]], data)
    named = pickle.loads(pickle.dumps(plain.rename(np.array(["red", "blue", "size"]))))
    assert list(named.loc[1].to_frame()) == ["red", "blue", "size"] != plain.feature_names
    merged = named.merge({"colour": ["red", "blue"]})
    assert merged.top_features(1).iloc[:, :2].to_numpy().tolist()[1] == ["colour", "blue"]
    assert merged.rename(["r", "b", "s"]).feature_names == ["colour", "s"]
    assert merged.rename(str.upper).feature_values()["COLOUR"].tolist() == ["RED", "BLUE"]


@pytest.mark.parametrize(
    ("names", "message"),
    [(["u"], "each of the 4 columns"), ({"a": "b"}, "named 'b'"), ({"e": "u"}, "names 'e'")],
)
def test_bad_names_are_refused(names, message):
    with pytest.raises(ValueError, match=message):
        explanation_of(X, X).rename(names)


@pytest.mark.parametrize("options", [{}, {"discretize": False}, {"feature_groups": {"g": [0, 1]}}])
def test_renamed_conditions_are_those_of_a_table_with_these_names(options):
    data = X.assign(c=np.where(X.c > 0, "c", "a"), d=X.d.where(X.d > 0))
    names = {"a": "b", "b": r"a \1 (%)", "c": "plan", "d": "debt"}

    def explain(rows):
        explainer = LIMEExplainer(lambda t: t.iloc[:, 0], n_samples=100, **options)
        return explainer.fit(rows).explain(rows[:20])

    expected = explain(data.rename(columns=names))
    assert_array_equal(explain(data).rename(names).conditions, expected.conditions)


CLASSIFIERS = [
    LogisticRegression(),
    SGDClassifier(loss="log_loss", alpha=0.1, random_state=0),
    GradientBoostingClassifier(n_estimators=3),
    AdaBoostClassifier(n_estimators=3),
    LGBMClassifier(n_estimators=3, min_child_samples=3, n_jobs=1, verbose=-1),
    XGBClassifier(n_estimators=3, n_jobs=1),
    StackingClassifier([("bayes", GaussianNB())], cv=2),
]


@pytest.mark.parametrize("model", CLASSIFIERS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_margins_come_with_the_models_own_probabilities(model, n_classes):
    expected = model.fit(X, pd.qcut(SCORE, n_classes, labels=False)).predict_proba(X[:5])
    for output in (None, 0, 1):
        explainer = SHAPExplainer(model, response_method="raw", output=output, max_background=5)
        explanation = explainer.fit(X).explain(X[:5])
        assert explanation.final_scale == "probability"
        for label in explanation.output_names:
            found = explanation.for_output(label)[1:].final_predictions
            assert_allclose(found, expected[1:, label], atol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        PoissonRegressor(),
        LGBMRegressor(objective="gamma", n_estimators=3, n_jobs=1, verbose=-1),
        TransformedTargetRegressor(Ridge(), func=np.log1p, inverse_func=np.expm1),
        TransformedTargetRegressor(Ridge(), transformer=PowerTransformer()),
        TransformedTargetRegressor(PoissonRegressor(), func=np.sqrt, inverse_func=np.square),
    ],
)
def test_margins_come_with_predictions_in_the_targets_units(model):
    model.fit(X, np.exp(SCORE / 3))
    explanation = SHAPExplainer(model, response_method="raw").fit(X).explain(X[:5])
    assert explanation.final_scale == "prediction"
    assert_allclose(explanation.final_predictions, model.predict(X[:5]))


@pytest.mark.parametrize(
    "model", [Ridge(), LinearSVC(), RandomForestClassifier(2), IsolationForest(n_estimators=2)]
)
def test_other_scales_are_not_converted(model):
    explainer = SHAPExplainer(model.fit(X, SCORE > 0), response_method="raw", max_background=5)
    assert explainer.fit(X).explain(X[:2]).final_predictions is None
