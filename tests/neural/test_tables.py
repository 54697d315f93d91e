"""Deep SHAP and Gradient SHAP keep the tabular contract."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("torch")

import torch
from scipy import sparse
from sklearn.feature_selection import SelectFromModel
from sklearn.utils.estimator_checks import check_estimator
from torch import nn

import sklearn_xai
from sklearn_xai import plots
from sklearn_xai.neural import DeepSHAPExplainer, GradientSHAPExplainer
from tests.support.memory import peak_bytes, sparse_table
from tests.support.networks import built, mlp, noise, outputs
from tests.support.pictures import new_axes, row_names

pytestmark = pytest.mark.parametrize("kind", [DeepSHAPExplainer, GradientSHAPExplainer])

X = pd.DataFrame(noise(30, 6), columns=list("abcdef"), index=np.arange(30)[::-1])


def any_width(rows):
    return rows.tanh().sum(1)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_checks(kind):
    inexact = "Weights and repeats agree only up to float32 rounding, or the sampling error."
    expected = {
        f"check_sample_weight_equivalence_on_{x}_data": inexact for x in ("dense", "sparse")
    }
    expected["check_dtype_object"] = "The error names the column, in other words than NumPy's."
    check_estimator(kind(any_width), expected_failed_checks=expected)


def test_a_linear_model_gets_its_closed_form(kind):
    model, weights = built(nn.Linear, 6, 2), np.arange(30.0)
    explainer = kind(model, class_names=["u", "v"]).fit(X, sample_weight=weights)
    explanation = explainer.explain(X)
    centred = X.to_numpy() - np.average(X, axis=0, weights=weights)
    expected = centred[:, :, None] * model.weight.detach().numpy().T
    assert type(explanation) is sklearn_xai.Explanation
    assert explanation.data is X
    assert_allclose(explanation.values, expected, atol=1e-5)
    assert_allclose(explanation.base_values + expected.sum(1), explanation.predictions, atol=1e-5)
    assert_allclose(explainer.expected_value_, explanation.base_values[0])
    frame = explainer.set_output(transform="pandas").transform(X)
    assert list(frame.columns[:3]) == ["a_u", "a_v", "b_u"]
    pd.testing.assert_frame_equal(frame, explanation.to_frame())
    importances = np.average(np.abs(expected).mean(axis=2), axis=0, weights=weights)
    assert_allclose(explainer.feature_importances_, importances, rtol=1e-4)


def test_every_container_gives_the_same_values(kind):
    model, clean = built(mlp), np.round(X.to_numpy(np.float64)).clip(0, [1, 9, 9, 9, 9, 9])
    frame = pd.DataFrame(clean, columns=X.columns)
    frozen = np.asfortranarray(clean)
    frozen.flags.writeable = False
    mixed = frame.astype({"a": bool, "b": "Int64", "c": "float64[pyarrow]", "d": object})
    polars = pytest.importorskip("polars").from_pandas(frame)
    expected = kind(model).fit_transform(clean)
    for table in (
        mixed,
        polars,
        frozen,
        torch.tensor(clean),
        sparse.csr_array(clean),
        clean.tolist(),
    ):
        assert_allclose(kind(model).fit_transform(table), expected, atol=1e-6)


def test_a_binary_classifier_gives_its_positive_class(kind):
    model = nn.Sequential(built(mlp, 2), nn.Softmax(1))
    explanation = kind(model).fit(X).explain(X)
    assert (explanation.output_names, explanation.scale) == ([1], "probability")
    assert_allclose(explanation.predictions, outputs(model, X.to_numpy())[:, 1], atol=1e-6)


def test_one_output_is_explained_as_it_is_unless_the_negative_class_is_named(kind):
    model = built(mlp, 1)
    explanation = kind(model).fit(X).explain(X)
    assert explanation.output_names == ["prediction"]
    assert_allclose(explanation.predictions, outputs(model, X.to_numpy())[:, 0], atol=1e-6)
    assert_allclose(kind(model, output=0).fit_transform(X), -explanation.values)
    assert_allclose(kind(model, output=0).fit_transform(X, X["a"]), explanation.values)


def test_a_group_is_the_sum_of_its_columns(kind):
    model, groups = built(mlp), {"ends": ["a", "f"]}
    grouped = kind(model, feature_groups=groups).fit(X).explain(X)
    merged = kind(model).fit(X).explain(X).merge(groups)
    assert grouped.feature_names == merged.feature_names
    assert_allclose(grouped.values, merged.values)


def test_a_plot_of_importances_names_the_groups(kind):
    explainer = kind(built(mlp), feature_groups={"ends": ["a", "f"]}).fit(X)
    assert sorted(row_names(plots.importances(explainer, ax=new_axes()))) == [*"bcde", "ends"]


def test_sparse_rows_are_made_dense_a_batch_at_a_time(kind):
    rows, model = sparse_table(10_000, 2000)[0], built(nn.Linear, 2000, 1)
    kind(model).fit(rows[:2])  # Imports take memory too.
    assert peak_bytes(lambda: kind(model).fit(rows).predict(rows)) < 8 * np.prod(rows.shape) / 4
    assert_allclose(
        kind(model).fit(rows).predict(rows[:5]), outputs(model, rows[:5].toarray())[:, 0]
    )


def test_importances_select_features_and_survive_pickling(kind):
    model = nn.Linear(6, 1)
    model.weight.data = torch.tensor([[0, 3, 0, 0.1, -2, 0]])
    selector = pickle.loads(pickle.dumps(SelectFromModel(kind(model), max_features=2).fit(X)))
    assert list(selector.get_feature_names_out()) == ["b", "e"]


def test_a_large_background_is_sampled_and_says_so(kind):
    explainer = kind(built(mlp)).fit(noise(500, 6))
    assert explainer.background_.shape == (100, 6)
    assert "100 of 500 background rows" in repr(explainer.explain(noise(1, 6)))
    assert explainer.transform(noise(0, 6)).shape == (0, 18)


def test_bad_tables_are_refused_by_column(kind):
    explainer = kind(built(mlp)).fit(X)
    with pytest.raises(ValueError, match="same order"):
        explainer.transform(X.iloc[:, ::-1])
    with pytest.raises(ValueError, match="column 'c' holds NaN"):
        explainer.transform(X.assign(c=np.nan))
    with pytest.raises(TypeError, match="column 'b' does not hold numbers"):
        explainer.fit(X.assign(b="text"))
    with pytest.raises(ValueError, match=f"5 features, but {kind.__name__} is expecting 6"):
        explainer.transform(noise(2, 5))


def test_the_model_agnostic_explainer_takes_the_same_module(kind):
    model = built(nn.Linear, 6, 2)
    assert_allclose(
        sklearn_xai.SHAPExplainer(model).fit_transform(X), kind(model).fit_transform(X), atol=1e-5
    )
    assert_allclose(kind(model).fit(X).predict(X), outputs(model, X.to_numpy()), atol=1e-6)
