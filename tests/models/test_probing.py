"""A user's own steps are exact where they work column by column, and right where they do not."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import sklearn_xai as xai
from sklearn_xai.exceptions import FallbackWarning, UnsupportedModelError
from tests.support.oracles import marginal_worth, shapley_values

pytestmark = pytest.mark.filterwarnings("error::sklearn_xai.exceptions.FallbackWarning")


def people(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.uniform(20, 80, n_rows),
            "income": rng.uniform(1, 9, n_rows),
            "debt": rng.normal(size=n_rows),
            "town": rng.choice(list("abc"), n_rows),
            "since": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(900, size=n_rows), "D"),
        }
    )
    return frame, frame.age / 20 + frame.income * (frame.town == "a") + frame.debt


X, y = people(60)
X.loc[7, "debt"] = np.nan
NUMERIC = ["age", "income", "debt"]
NUMBERS = X[NUMERIC].fillna(0).to_numpy()


def tree():
    return DecisionTreeRegressor(max_depth=6, random_state=0)


def assert_shapley(values, model, rows, background):
    for position, found in enumerate(values):
        worth = marginal_worth(model.predict, rows[position : position + 1], background)
        assert_allclose(found, shapley_values(worth), atol=1e-8)


def tidy(d):
    columns = [d.debt.isna(), d.since.dt.month, d.town == "a", d.debt.fillna(0), d.income, d.age]
    return np.column_stack(columns).astype(float)


def tidy_in_place(d):
    d["debt"] = d["debt"].fillna(0)
    d["since"] = d["since"].dt.year
    d["town"] = d["town"].str.upper().astype("category")
    return d


class Winsorize(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.limits_ = np.nanquantile(X, [0.1, 0.9], axis=0)
        return self

    def transform(self, X):
        return np.nan_to_num(np.clip(np.asarray(X), *self.limits_))[:, ::-1]


def with_levels(step):
    levels = OneHotEncoder(handle_unknown="ignore")
    return make_column_transformer((step, NUMERIC), (levels, ["town"]))


def filled():
    return FunctionTransformer(lambda d: d.fillna(0))


STEPS = {
    "function": lambda: [FunctionTransformer(tidy)],
    "in place": lambda: [FunctionTransformer(tidy_in_place), with_levels("passthrough")],
    "lambda": lambda: [filled(), with_levels(StandardScaler())],
    "class in columns": lambda: [with_levels(Winsorize())],
    "deep": lambda: [with_levels(make_union(make_pipeline(filled(), Winsorize()), Winsorize()))],
    "after levels": lambda: [with_levels(filled()), Winsorize()],
    "one column": lambda: [
        FunctionTransformer(lambda d: d["age"]),
        FunctionTransformer(lambda age: np.column_stack([age, age**2])),
    ],
}


@pytest.mark.parametrize("case", STEPS)
@pytest.mark.parametrize(("last", "algorithm"), [(Ridge, "linear"), (tree, "tree")])
def test_own_steps_are_exact(case, last, algorithm):
    model, given = make_pipeline(*STEPS[case](), last()).fit(X.copy(), y), X.copy()
    explainer = xai.SHAPExplainer(model).fit(given)
    assert explainer.algorithm_ == algorithm
    assert_shapley(explainer.transform(given[6:8]), model, X[6:8], X)
    pd.testing.assert_frame_equal(given, X)


def test_a_step_inside_a_member_is_probed():
    members = [("a", make_pipeline(Winsorize(), Ridge())), ("b", tree())]
    model = make_pipeline(FunctionTransformer(tidy), VotingRegressor(members)).fit(X, y)
    explainer = xai.SHAPExplainer(model, algorithm="tree").fit(X)
    assert_shapley(explainer.transform(X[6:8]), model, X[6:8], X)


def test_sparse_rows():
    rows = sparse.csr_matrix(NUMBERS * (np.random.default_rng(0).random(NUMBERS.shape) < 0.5))
    step = FunctionTransformer(lambda m: sparse.hstack([m.power(2), m[:, ::-1]], format="csr"))
    model = make_pipeline(step, Ridge()).fit(rows, y)
    explainer = xai.SHAPExplainer(model, algorithm="linear").fit(rows)
    assert_shapley(explainer.transform(rows[:2]), model, rows[:2], rows)


def test_polars_rows():
    pl = pytest.importorskip("polars")
    rows = pl.DataFrame({name: X[name].to_numpy().tolist() for name in [*NUMERIC, "town"]})
    step = FunctionTransformer(
        lambda d: d.select(pl.col("town") == "a", pl.col(NUMERIC).fill_nan(0)).cast(pl.Float64)
    )
    model = make_pipeline(step, Ridge()).fit(rows, y)
    explainer = xai.SHAPExplainer(model, algorithm="linear").fit(rows)
    assert_shapley(explainer.transform(rows[6:8]), model, rows[6:8], rows)


def test_one_row_in_thousands_shows_a_source():
    rows, target = people(6000)
    rows.loc[4321, "debt"] = np.nan
    model = make_pipeline(FunctionTransformer(tidy), Ridge()).fit(rows, target)
    explainer = xai.SHAPExplainer(model, algorithm="linear", max_background=20).fit(rows)
    row = rows[4321:4322]
    weights = explainer.background_weights_
    worth = marginal_worth(model.predict, row, explainer.background_, weights=weights)
    assert_allclose(explainer.transform(row)[0], shapley_values(worth), atol=1e-9)


def test_a_source_that_fit_could_not_see_is_not_guessed_wrong():
    model = make_pipeline(FunctionTransformer(tidy), Ridge()).fit(X, y)
    explainer = xai.SHAPExplainer(model).fit(X[10:])
    with pytest.warns(FallbackWarning, match="1 of 2 rows"):
        assert_shapley(explainer.transform(X[6:8]), model, X[6:8], X[10:])


@pytest.mark.parametrize(
    "method",
    [xai.PermutationImportance, xai.PartialDependence, xai.AccumulatedLocalEffects],
)
def test_perturbations_equal_the_model_s_own(method):
    model = make_pipeline(FunctionTransformer(tidy), tree()).fit(X, y)
    fast, brute = (method(model, algorithm=name).fit(X, y) for name in ("auto", "brute"))
    assert fast.algorithm_ == "tree"
    assert_allclose(fast.transform(X[5:9]), brute.transform(X[5:9]), atol=1e-9)
    assert_allclose(fast.feature_importances_, brute.feature_importances_, atol=1e-9)


@pytest.mark.parametrize("method", [xai.LIMEExplainer, xai.GiniImportance])
def test_trees_are_read_as_without_the_step(method):
    model = make_pipeline(FunctionTransformer(lambda x: 2 * x[:, ::-1]), tree()).fit(NUMBERS, y)
    found = method(model).fit(NUMBERS).transform(NUMBERS[:3])
    encoded = 2 * NUMBERS[:, ::-1]
    expected = method(model[-1]).fit(encoded).transform(encoded[:3])
    assert_allclose(found, expected[:, ::-1], atol=1e-9)


def per_year(d):
    return np.column_stack([d.age, d.income / d.age])


@pytest.mark.parametrize("wrap", [lambda step: step, with_levels])
def test_a_ratio_is_named(wrap):
    model = make_pipeline(wrap(FunctionTransformer(per_year)), Ridge()).fit(X, y)
    with pytest.raises(UnsupportedModelError, match="step per_year makes a column from several"):
        xai.SHAPExplainer(model, algorithm="linear").fit(X)
    assert_shapley(xai.SHAPExplainer(model).fit(X).transform(X[:1]), model, X[:1], X)


class Corner(TransformerMixin, BaseEstimator):
    """Works column by column, except that it sets the income to zero where a query holds."""

    def __init__(self, query):
        self.query = query

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        income = np.where(X.eval(self.query, engine="python"), 0, X.income)
        return np.column_stack([X.age, income, X.debt.fillna(0), X.town == "a"])


def changed(frame, changes):
    frame = frame.copy()
    for position, cells in changes.items():
        for name, value in cells.items():
            frame.loc[position, name] = value
    return frame


RICH_AND_OLD = "age > 85 and income > 20"
CORNERS = {  # The corner; what is special in the background; and in the explained row.
    "the row": (RICH_AND_OLD, {}, {"age": 90, "income": 30}),
    "a background row": (RICH_AND_OLD, {3: {"age": 90, "income": 30}}, {}),
    "two background rows": (RICH_AND_OLD, {3: {"age": 90}, 4: {"income": 30}}, {"age": 88}),
    "an extreme": (RICH_AND_OLD, {3: {"income": 30}}, {"age": 90}),
    "a low extreme": ("age > 85 and debt < -9", {3: {"debt": -10}}, {"age": 90}),
    "a missing value": ("age > 85 and debt != debt", {}, {"age": 90}),
    "a rare level": ("age > 85 and town == 'y'", {3: {"town": "y"}, 4: {"town": "z"}}, {"age": 90}),
    "a new level": ("age > 70 and town == 'z'", {}, {"town": "z", "age": 30}),
    "a band": ("age > 85 and 4 < income < 5", {}, {"age": 90, "income": 1}),
    "three columns": (f"{RICH_AND_OLD} and debt > 9", {3: {"debt": 10}}, {"age": 90, "income": 30}),
}


@pytest.mark.parametrize("case", CORNERS)
def test_a_corner_comes_out_right(case):
    query, in_background, in_row = CORNERS[case]
    background = changed(X[:40], in_background)
    rows = changed(X[50:53], {51: in_row})
    model = make_pipeline(Corner(query), Ridge()).fit(X, y)
    explainer = xai.SHAPExplainer(model).fit(background)
    with warnings.catch_warnings(action="ignore", category=FallbackWarning):
        assert_shapley(explainer.transform(rows), model, rows, background)


@pytest.mark.parametrize(
    ("query", "changes"),
    [
        (RICH_AND_OLD, {30: {"age": 90}, 4000: {"income": 30}}),
        ("town == 'z' and debt != debt", {30: {"town": "z"}, 4000: {"debt": np.nan}}),
        ("town == '250' and age > 85", {30: {"age": 90}}),
        ("50 < age < 50.001 and 5 < income < 5.001", {30: {"age": 50.0005, "income": 5.0005}}),
    ],
)
def test_fit_finds_a_corner_of_one_row_in_thousands(query, changes):
    rows, target = people(5000)
    rows["town"] = (np.arange(5000) % (400 if "250" in query else 5)).astype(str)
    model = make_pipeline(Corner(query), Ridge()).fit(rows, target)
    assert xai.SHAPExplainer(model).fit(rows).algorithm_ == "linear"
    with pytest.raises(UnsupportedModelError, match="Corner makes a column from several"):
        xai.SHAPExplainer(model, algorithm="linear").fit(changed(rows, changes))


@pytest.mark.parametrize(
    "method",
    [xai.SHAPExplainer, xai.LIMEExplainer, xai.PermutationImportance, xai.PartialDependence],
)
def test_only_the_rows_in_a_corner_fall_back(method):
    model = make_pipeline(Corner(RICH_AND_OLD), tree()).fit(X, y)
    explainer = method(model).fit(changed(X, {3: {"income": 30}}))
    rows = changed(X[:3], {1: {"age": 90}})
    with pytest.warns(FallbackWarning, match="1 of 3 rows.*Corner makes a column from several"):
        together = explainer.explain(rows)
    assert_allclose(together.values[[0, 2]], explainer.transform(rows[::2]), atol=1e-12)
    assert_allclose(together.predictions, model.predict(rows), atol=1e-9)
    with pytest.warns(FallbackWarning):
        assert_allclose(together.values[1:2], explainer.transform(rows[1:2]), atol=1e-12)


@pytest.mark.parametrize("options", [{"max_background": 5}, {"value_function": "tree_path"}])
def test_a_loaded_explainer_keeps_its_sources(options):
    model = make_pipeline(FunctionTransformer(tidy), tree()).fit(X, y + 9 * X.debt.isna())
    explainer = xai.SHAPExplainer(model, **options).fit(X)
    loaded = pickle.loads(pickle.dumps(explainer))
    assert_array_equal(loaded.transform(X[6:9]), explainer.transform(X[6:9]))


def test_a_loaded_explainer_still_checks_each_row():
    model = make_pipeline(Corner(RICH_AND_OLD), Ridge()).fit(X, y)
    loaded = pickle.loads(pickle.dumps(xai.SHAPExplainer(model).fit(X)))
    rows = changed(X[:2], {1: {"age": 90, "income": 30}})
    with pytest.warns(FallbackWarning):
        assert_shapley(loaded.transform(rows), model, rows, X)


def test_a_curve_finds_a_corner_between_two_of_its_rows():
    model = make_pipeline(Corner(RICH_AND_OLD), Ridge()).fit(X, y)
    rows = changed(X[:9], {1: {"income": 30}})
    with pytest.warns(FallbackWarning):
        curves = xai.PartialDependence(model).fit(X).curves("age", rows, grid=[50, 90])
    assert_allclose(curves.individual[:, 1], model.predict(rows.assign(age=90.0)), atol=1e-9)


def test_shuffled_scores_do_not_call_the_model(monkeypatch):
    model, sizes = make_pipeline(FunctionTransformer(tidy), tree()).fit(X, y), []
    predict = DecisionTreeRegressor.predict
    monkeypatch.setattr(
        DecisionTreeRegressor, "predict", lambda self, X: sizes.append(len(X)) or predict(self, X)
    )
    xai.PermutationImportance(model, n_repeats=200).fit(X, y)
    assert sum(sizes) < 200 * len(X)


def test_gini_reads_a_subclass_behind_an_own_step():
    class Clipped(DecisionTreeRegressor):
        def predict(self, X):
            return super().predict(X).clip(0)

    model = make_pipeline(Winsorize(), Clipped(max_depth=4)).fit(NUMBERS, y)
    found = xai.GiniImportance(model, response_method="predict").fit(NUMBERS).feature_importances_
    assert_allclose(found, model[-1].feature_importances_[::-1], atol=1e-9)


@pytest.mark.parametrize(
    "method", [xai.GiniImportance, lambda m: xai.SHAPExplainer(m, value_function="tree_path")]
)
def test_splits_on_a_column_of_unknown_source_are_refused(method):
    model = make_pipeline(FunctionTransformer(tidy), tree()).fit(X, y + 9 * X.debt.isna())
    with pytest.raises(UnsupportedModelError, match="tidy makes a column that is constant in fit"):
        method(model).fit(X[10:])
