"""`Explanation`'s own methods, and the background that it reports."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_xai import Explanation, SHAPExplainer

DATA = pd.DataFrame(
    {"red": [1, 0, 0], "size": [2.5, np.nan, 4.0], "blue": [0, 1, 0]}, index=["u", "v", "v"]
)
VALUES = np.array([[1.0, -3.0, 0.5], [-2.0, 1.0, 4.0], [0.0, 0.5, -0.25]])


def explanation_of(data=DATA, **fields):
    defaults = {"values": VALUES, "base_values": np.ones(3), "predictions": 1 + VALUES.sum(axis=1)}
    return Explanation(data=data, feature_names=list(DATA), **defaults | fields)


@pytest.fixture
def two_classes():
    values = np.stack([VALUES, -2 * VALUES], axis=2)
    totals = {"base_values": np.zeros((3, 2)), "predictions": values.sum(axis=1)}
    return explanation_of(values=values, output_names=["cat", "dog"], **totals)


@pytest.mark.parametrize("data", [DATA, DATA.to_numpy(), pl.from_pandas(DATA)], ids=type)
@pytest.mark.parametrize("rows", [-1, [2], slice(2, None), np.array([False, False, True])])
def test_indexing_selects_rows_and_keeps_their_axis(data, rows):
    last = explanation_of(data)[rows]
    assert_array_equal(last.values, VALUES[2:])
    assert_array_equal(last.predictions, [1.25])
    assert type(last.data) is type(data)
    assert_array_equal(last.data, [[0, 4, 0]])


def test_merging_sums_columns_and_leaves_the_others():
    merged = explanation_of(standard_errors=np.ones((3, 3))).merge({"colour": ["blue", "red"]})
    assert merged.feature_names == ["colour", "size"]
    assert_array_equal(merged.values, [[1.5, -3], [2, 1], [-0.25, 0.5]])
    assert_array_equal(merged.standard_errors[0], [2, 1])
    assert merged.feature_values()["colour"].tolist()[:2] == ["red", "blue"]
    assert list(merged.feature_values(["size", 0])) == ["size", "colour"]


def test_top_features_keep_the_index():
    top = explanation_of().top_features(2)
    assert top.index.equals(DATA.index)
    assert top["feature_1"].tolist() == ["size", "blue", "size"]
    assert top["attribution_2"].tolist() == [1, -2, -0.25]
    assert top["value_1"].tolist() == [2.5, 1, 4]


def test_several_outputs(two_classes):
    assert two_classes.to_frame().columns[:3].tolist() == ["red_cat", "red_dog", "size_cat"]
    assert two_classes.top_features(1)["output"].tolist() == ["dog", "cat", "cat"]
    assert_array_equal(two_classes.for_output("dog").values, -2 * VALUES)
    assert_allclose(two_classes.importances(), 1.5 * np.abs(VALUES).mean(axis=0))
    with pytest.raises(ValueError, match=r"\['cat', 'dog'\]"):
        two_classes.for_output("cow")


def test_shap_takes_it(two_classes):
    shap = pytest.importorskip("shap")
    converted = two_classes.to_shap()
    assert_array_equal(converted[:, :, "dog"].values, -2 * VALUES)
    assert_array_equal(converted.data, DATA)
    labels = shap.plots.waterfall(explanation_of().to_shap()[0], show=False).figure.axes[0]
    assert "2.5 = size" in [label.get_text() for label in labels.get_yticklabels()]


def test_a_sampled_background_keeps_the_weighted_mean_and_says_its_size():
    rng = np.random.default_rng(0)
    X, weights = rng.lognormal(size=(30_000, 2)), rng.random(30_000)
    weights[:2] = 0, 3000
    explainer = SHAPExplainer(lambda X: X[:, 0]).fit(X, sample_weight=weights)
    assert "20,000 of 30,000 background rows" in repr(explainer.explain(X[:1]))
    assert_array_equal(explainer.background_[0], X[1])
    assert explainer.background_weights_[0] == pytest.approx(3000 / weights.sum())
    assert explainer.expected_value_ == pytest.approx(
        np.average(X[:, 0], weights=weights), rel=0.03
    )
