"""`compare_explanations` against the models' predictions, t-tests and simulation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.linear_model import Ridge

from sklearn_xai import LIMEExplainer, SHAPExplainer, compare_explanations
from tests.support.pictures import explanation_of

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(80, 3)), columns=list("abc"))
Y = X @ [1.0, -2.0, 0.5] + RNG.normal(size=80)


def test_a_difference_between_groups_is_split_by_feature():
    model = Ridge().fit(X, Y)
    explanation, is_high = SHAPExplainer(model).fit(X).explain(X), X.b > 0
    a, b = explanation[~is_high], explanation[is_high]
    table = compare_explanations(a, b)
    assert table.index[0] == "b" and len(table) == 3 and table.attrs["n_paired"] == 0
    table = table.loc[list(X)]
    assert_allclose(table.difference, model.coef_ * (X[is_high].mean() - X[~is_high].mean()))
    welch = stats.ttest_ind(b.values, a.values, equal_var=False)
    assert_allclose(table.difference / table.standard_error, welch.statistic)
    assert_allclose(table[["importance_a", "importance_b"]].T, [a.importances(), b.importances()])


@pytest.mark.parametrize("kind", [SHAPExplainer, LIMEExplainer])
def test_a_retrained_model_may_have_other_features_and_another_base_value(kind):
    old, new = Ridge().fit(X[["b", "a"]], Y), Ridge().fit(X[["b", "c"]], Y + 3)
    a, b = (
        kind(m).fit(X[m.feature_names_in_]).explain(X[m.feature_names_in_][:30]) for m in (old, new)
    )
    table = compare_explanations(a, b)
    change = new.predict(X[["b", "c"]][:30]) - old.predict(X[["b", "a"]][:30])
    assert table.difference.sum() == pytest.approx(change.mean())
    assert (
        table.index[3:].tolist() == ["base value", "not attributed"][: 1 + (kind is LIMEExplainer)]
    )
    assert table.mean_b["a"] == table.mean_a["c"] == 0 and table.attrs["n_paired"] == 30


MESSY = X.assign(b=X.b.where(X.b > 0), c=np.where(X.c > 0, "yes", None))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (X, X.to_numpy()),
        (MESSY, MESSY.convert_dtypes().astype({"c": "category"})),
        (MESSY.set_axis([0] * 80), pl.from_pandas(MESSY)),
        (sparse.csr_array(X.clip(0)), sparse.csc_matrix(X.clip(0))),
    ],
)
def test_the_same_rows_get_a_paired_test_in_any_container(first, second):
    a, b = explanation_of(X, first).rename(X.columns), explanation_of(X + X**2, second)
    table = compare_explanations(a, b.rename(X.columns)).loc[list(X)]
    expected = stats.ttest_rel(b.values, a.values).statistic
    assert_allclose(table.difference / table.standard_error, expected)


def test_rows_are_paired_by_label_only_if_their_data_agrees_or_the_user_says_so():
    a, later = explanation_of(X, X), explanation_of(X + 1, X + 1)
    shuffled = compare_explanations(a, explanation_of(X + 1, X)[::-1])
    for table in (shuffled, compare_explanations(a, later[::-1], paired=True)):
        assert_allclose(table.standard_error, 0, atol=1e-12)
    for table in (compare_explanations(a, later), compare_explanations(a, a, paired=False)):
        assert_allclose(table.standard_error[list(X)], np.sqrt(2) * X.sem())
    assert compare_explanations(a[0], later).standard_error.isna().all()


@pytest.mark.parametrize(
    "rows", [slice(100, 160), slice(100), slice(40, 140), slice(30)],
    ids=["independent", "same", "overlapping", "subset"],
)  # fmt: skip
def test_intervals_cover_the_true_difference(rows):
    rng, hits = np.random.default_rng(0), []
    for _ in range(25):  # Each of the 100 features is a simulation of its own.
        data = pd.DataFrame(rng.uniform(0, 2, (160, 100)))
        a, b = explanation_of(data, data)[:100], explanation_of(data**2, data)[rows]
        table = compare_explanations(a, b)
        hits.append(abs(table.difference - 1 / 3) < 1.96 * table.standard_error)
    assert np.mean(hits) == pytest.approx(0.95, abs=0.025)


def test_one_of_several_outputs_is_chosen():
    classes = explanation_of(X.to_numpy()[..., None] * [1, -1], X, output_names=["cat", "dog"])
    with pytest.raises(ValueError, match="output='cat'"):
        compare_explanations(classes, classes)
    table = compare_explanations(classes[:40], classes[40:], output="dog")
    assert_allclose(table.difference[list(X)], X[:40].mean() - X[40:].mean())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scale": "probability"}, "different scales"),
        ({"output_names": ["stay"]}, "different outputs"),
        ({"method": "LIME"}, "Use one method"),
        ({"feature_names": ["x0", "x1", "x2"]}, "no feature in common"),
        ({"values": np.full((80, 3), np.nan)}, "finite"),
        ({"data": X.set_axis(range(100, 180))}, "share no labels"),
    ],
)
def test_what_cannot_be_compared_is_refused(changes, message):
    a = explanation_of(X, X)
    with pytest.raises(ValueError, match=message):
        compare_explanations(a, replace(a, **changes), paired=True)
