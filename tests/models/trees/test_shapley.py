"""The tree kernels against enumeration, and on trees that break other explainers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeRegressor

from sklearn_xai import SHAPExplainer
from sklearn_xai._models.trees.shapley import costs
from tests.support import datasets
from tests.support.oracles import (
    marginal_worth,
    shapley_interactions,
    shapley_values,
    tree_path_worth,
)

VALUE_FUNCTIONS = pytest.mark.parametrize("value_function", ["marginal", "tree_path"])


def assert_adds_up(explanation, predictions, tolerance=1e-9):
    totals = explanation.base_values + explanation.values.sum(axis=1)
    assert_allclose(totals, predictions, rtol=0, atol=tolerance)


@pytest.fixture(params=costs.TreeBatch._fields)
def each_kernel(request, monkeypatch):
    """Make one kernel the cheapest wherever it applies."""
    measure = costs.Costs.of

    def rigged(*arguments):
        found = measure(*arguments)
        fits = np.isfinite(found.build)
        found.is_resident[:] = fits & (request.param == "resident") & (not arguments[2])
        found.build[fits] = 0 if request.param == "tabled" else 1e12
        found.direct[:] = 1e-3 if request.param == "direct" else 1e6
        found.row_by_row[:] *= 1e-9 if request.param == "row_by_row" else 1e6
        return found

    monkeypatch.setattr(costs.Costs, "of", rigged)


@VALUE_FUNCTIONS
@pytest.mark.parametrize("seed", range(12))
def test_random_trees_equal_enumeration(each_kernel, value_function, seed):
    rng = np.random.default_rng(seed)
    n_columns = rng.integers(1, 8)
    X = rng.normal(size=(rng.integers(20, 140), n_columns)).round(seed % 3)
    X[rng.random(X.shape) < 0.1 * (seed % 2)] = np.nan
    y = rng.normal(size=(len(X), 1 + seed % 3 // 2 * 2))
    model = ExtraTreeRegressor(max_depth=rng.integers(1, 12), random_state=seed)
    model.fit(X, y, sample_weight=rng.random(len(X)))
    label = rng.integers(-1, 5, n_columns) if seed % 4 > 1 else np.arange(n_columns)
    label[0] = 0
    groups = {f"g{g}": np.flatnonzero(label == g).tolist() for g in dict.fromkeys(label) if g >= 0}
    weights = rng.random(len(X))
    explainer = SHAPExplainer(
        model,
        value_function=value_function,
        feature_groups=groups,
        skip_features=np.flatnonzero(label < 0),
        max_background=None,
    ).fit(X, sample_weight=weights)

    shown = X[: rng.choice([1, 5, 20, len(X)])]
    explanation, interactions = explainer.explain(shown), explainer.interactions(shown)
    for row in {0, len(shown) - 1}:
        if value_function == "marginal":
            worth = marginal_worth(model.predict, X[[row]], X, list(groups.values()), weights)
        else:
            worth = tree_path_worth(model.tree_, X[row], list(groups.values()))
        expected = shapley_interactions(worth)
        assert_allclose(explanation.values[row].ravel(), shapley_values(worth).ravel(), atol=1e-9)
        assert_allclose(interactions.values[row].ravel(), expected.ravel(), atol=1e-9)
        assert_allclose(explanation.base_values[row], worth[0].squeeze(), atol=1e-9)


@VALUE_FUNCTIONS
@pytest.mark.parametrize("n_outputs", [1, 3])
def test_many_rows_and_a_large_background_equal_enumeration(each_kernel, value_function, n_outputs):
    """Both fill several of the kernels' blocks, and end in a part of one."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1100, 6))
    y = rng.normal(size=(300, n_outputs)) * (rng.random((300, n_outputs)) < 0.6)
    model = ExtraTreeRegressor(random_state=0).fit(X[:300], y)
    explainer = SHAPExplainer(model, value_function=value_function, max_background=None)
    explainer.fit(X[:601])
    values, interactions = explainer.explain(X).values, explainer.interactions(X).values
    for row in (0, 63, 64, 255, 256, 1023, 1024, 1099):
        if value_function == "marginal":
            worth = marginal_worth(model.predict, X[[row]], X[:601])
        else:
            worth = tree_path_worth(model.tree_, X[row], [[j] for j in range(6)])
        assert_allclose(values[row].ravel(), shapley_values(worth).ravel(), atol=1e-9)
        assert_allclose(interactions[row].ravel(), shapley_interactions(worth).ravel(), atol=1e-9)


@VALUE_FUNCTIONS
def test_each_output_of_a_deep_tree_equals_that_output_alone(value_function):
    """Several outputs are summed in another way than one. Paths here have over 32 features."""
    rng = np.random.default_rng(0)
    X = (rng.random((200, 60)) < 0.03).astype(float)
    model = DecisionTreeClassifier(random_state=0).fit(X, rng.integers(3, size=200))
    assert model.get_depth() > 32
    together = SHAPExplainer(model, value_function=value_function).fit(X[:20])
    alone = SHAPExplainer(model, value_function=value_function, output=1).fit(X[:20])
    assert_allclose(together.explain(X).values[..., 1], alone.explain(X).values, atol=1e-12)
    pairs = together.interactions(X[:9]).values[..., 1]
    assert_allclose(pairs, alone.interactions(X[:9]).values, atol=1e-12)


def test_the_worked_example():
    samples = {(0, 0, 50): 2, (0, 1, 30): 2, (1, 0, 20): 1, (2, 0, 10): 5}
    table = np.repeat(list(samples), list(samples.values()), axis=0)
    X = np.column_stack([table[:, :2], np.zeros(10)])
    model = DecisionTreeRegressor().fit(X, table[:, 2])
    assert model.tree_.feature[[0, 1, 4]].tolist() == [0, 1, 0]
    explainer = SHAPExplainer(model, value_function="tree_path").fit(X)
    assert explainer.expected_value_ == pytest.approx(23)
    assert_allclose(explainer.transform([[1, 0, 0]]), [[-5, 2, 0]], atol=1e-12)
    assert explainer.expected_value_ == pytest.approx(23)


def test_a_forest_on_iris_with_half_of_it_as_background():
    X, y = load_iris(return_X_y=True)
    model = RandomForestClassifier(30, random_state=0).fit(X, y)
    explanation = SHAPExplainer(model).fit(X[::2]).explain(X)
    assert_adds_up(explanation, model.predict_proba(X))
    worth = marginal_worth(model.predict_proba, X[[77]], X[::2])
    assert_allclose(explanation.values[77], shapley_values(worth), atol=1e-12)


@VALUE_FUNCTIONS
@pytest.mark.parametrize("n_rows", [1, 70])
def test_trees_deeper_than_a_hundred(value_function, n_rows):
    rng = np.random.default_rng(0)
    X = (rng.random((600, 300)) < 0.02).astype(float)
    model = RandomForestClassifier(2, random_state=0).fit(X, rng.integers(2, size=600))
    assert max(tree.get_depth() for tree in model) > 100
    explainer = SHAPExplainer(model, value_function=value_function).fit(X[:5])
    explanation = explainer.explain(X[5 : 5 + n_rows])
    assert_adds_up(explanation, model.predict_proba(X[5 : 5 + n_rows])[:, 1])
    assert_allclose(
        explainer.interactions(X[5:6]).values.sum(axis=2), explanation.values[:1], atol=1e-9
    )
    if (
        value_function == "marginal"
    ):  # Few columns differ between two rows, so they can be enumerated.
        enumerated = (
            SHAPExplainer(model, algorithm="kernel", max_evals=10**6).fit(X[:5]).explain(X[5:6])
        )
        assert not enumerated.standard_errors.any()
        assert_allclose(explanation.values[:1], enumerated.values, atol=1e-9)


@VALUE_FUNCTIONS
def test_a_tree_of_100_000_nodes(value_function):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(51_000, 3))
    model = ExtraTreeRegressor(random_state=0).fit(X, rng.normal(size=len(X)))
    assert model.tree_.node_count > 100_000
    explanation = SHAPExplainer(model, value_function=value_function).fit(X[:50]).explain(X[-20:])
    assert_adds_up(explanation, model.predict(X[-20:]))


@VALUE_FUNCTIONS
def test_40_000_sparse_columns(value_function):
    X = sparse.random_array((100, 40_000), density=1e-3, random_state=0, format="lil")
    X[::2, 39_999] = 1
    model = DecisionTreeRegressor(random_state=0).fit(X.tocsr(), np.arange(100) % 2)
    values = SHAPExplainer(model, value_function=value_function).fit(X).transform(X.tocsr()[:2])
    assert_allclose(values[:, 39_999], [-0.5, 0.5])
    assert np.count_nonzero(values) == 2


def test_the_base_of_a_balanced_forest_is_the_mean_prediction():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 8))
    y = X[:, 0] + rng.normal(size=1500) > 1.8
    model = RandomForestClassifier(10, class_weight="balanced", random_state=0).fit(X, y)
    explainer = SHAPExplainer(model, max_background=100).fit(X)
    assert explainer.expected_value_ == pytest.approx(model.predict_proba(X)[:, 1].mean(), abs=2e-3)
    used = model.predict_proba(explainer.background_)[:, 1].mean()
    assert explainer.expected_value_ == pytest.approx(used, abs=1e-12)


@VALUE_FUNCTIONS
def test_a_tree_without_splits_gives_zeros(value_function):
    X = np.eye(3)
    explainer = SHAPExplainer(DecisionTreeRegressor(), value_function=value_function).fit(
        X, [2] * 3
    )
    assert_array_equal(explainer.interactions(X).values, 0)
    assert explainer.expected_value_ == 2


def test_a_subclass_that_clips_is_never_read_as_trees():
    class Clipped(DecisionTreeRegressor):
        def predict(self, X, check_input=True):
            return super().predict(X, check_input).clip(1e6, 1e6 + 1)

    X = np.random.default_rng(0).normal(size=(40, 3))
    model = Clipped(random_state=0).fit(X, 1e6 + X.sum(axis=1))
    with pytest.raises(ValueError, match="Clipped overrides predict"):
        SHAPExplainer(model, algorithm="tree").fit(X)
    expected = shapley_values(marginal_worth(model.predict, X[:1], X))
    assert_allclose(SHAPExplainer(model).fit(X).transform(X[:1])[0], expected, atol=1e-8)


@VALUE_FUNCTIONS
def test_jobs_change_nothing(value_function):
    X = np.random.default_rng(0).normal(size=(5000, 12))
    model = RandomForestRegressor(6, max_features=3, random_state=0).fit(
        X[:600], X[:600].sum(axis=1)
    )
    explainer = SHAPExplainer(model, value_function=value_function).fit(X)
    assert_array_equal(explainer.transform(X), explainer.set_params(n_jobs=2).transform(X))


def test_several_targets_with_several_classes():
    X = np.random.default_rng(0).normal(size=(60, 3))
    y = pd.DataFrame({"sign": X[:, 0] > 0, "band": np.digitize(X[:, 1], [-1, 1])}).astype(int)
    model = DecisionTreeClassifier(random_state=0).fit(X, y)
    explanation = SHAPExplainer(model).fit(X, y).explain(X)
    assert explanation.output_names == ["sign", ("band", 0), ("band", 1), ("band", 2)]
    assert_adds_up(explanation, np.hstack(model.predict_proba(X))[:, 1:])
    for output, expected in [(1, slice(1, 4)), ((1, 2), 3), ("sign", 0)]:
        found = SHAPExplainer(model, output=output).fit(X, y).explain(X)
        assert_allclose(found.values, explanation.values[..., expected], atol=1e-12)
    negative = SHAPExplainer(model, output=(0, 0)).fit(X).explain(X)
    assert_adds_up(negative, model.predict_proba(X)[0][:, 0])


def test_interactions_that_cannot_fit_are_refused():
    X = sparse.eye_array(100_000, 2000, format="csr")
    explainer = SHAPExplainer(DecisionTreeRegressor()).fit(X[:5], np.arange(5))
    with pytest.raises(MemoryError, match=r"3,200 GB.*fewer rows"):
        explainer.interactions(X)


def real_split(name):
    if name == "nsl_kdd":
        return *datasets.nsl_kdd(), datasets.nsl_kdd("KDDTest+.txt.gz")[0]
    X, y = getattr(datasets, name)()
    is_test = np.arange(len(X)) % 10 < 3
    return X[~is_test], y[~is_test], X[is_test]


@pytest.mark.parametrize("name", ["seoul", "adult", "nsl_kdd"])
@pytest.mark.parametrize("kind", ["forest", "lightgbm"])
def test_all_test_rows_of_real_tables_add_up(name, kind):
    X, y, X_test = real_split(name)
    text = X.select_dtypes(exclude="number").columns
    if kind == "forest":
        forest = RandomForestRegressor if name == "seoul" else RandomForestClassifier
        encoder = make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore", sparse_output=False), text),
            remainder="passthrough",
        )
        model = make_pipeline(encoder, forest(4, random_state=0)).fit(X, y)
        expected = model.predict(X_test) if name == "seoul" else model.predict_proba(X_test)
        expected = expected[:, 1] if name == "adult" else expected
    else:
        lightgbm = pytest.importorskip("lightgbm")
        X, X_test = (table.astype(dict.fromkeys(text, "category")) for table in (X, X_test))
        booster = lightgbm.LGBMRegressor if name == "seoul" else lightgbm.LGBMClassifier
        model = booster(n_estimators=10, reg_lambda=1, verbose=-1, n_jobs=1).fit(X, y)
        expected = model.predict(X_test, raw_score=True)
    for value_function in ("marginal", "tree_path"):
        explainer = SHAPExplainer(model, value_function=value_function).fit(X)
        assert explainer.algorithm_ == "tree"
        assert_adds_up(explainer.explain(X_test), expected)


@pytest.mark.parametrize(("extra_trees", "n_used"), [(0, 320), (1, 100)])
def test_the_default_background_follows_the_rule_in_the_manual(extra_trees, n_used, monkeypatch):
    """Each tree is a chain of 14 splits on distinct features, each with a leaf for a child."""
    monkeypatch.setattr(costs, "_RESIDENT_ENTRIES", 0)
    X = np.tile(np.eye(16)[:, :14], (20, 1))
    y = X @ 3.0 ** np.arange(14)
    size = sum(d * 2**d for d in range(1, 15))
    model = RandomForestRegressor(24_000_000 // size + extra_trees, bootstrap=False).fit(X, y)
    assert len(SHAPExplainer(model).fit(X).background_) == n_used
