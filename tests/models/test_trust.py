"""A model is parsed only where the parsed copy is the model, and is refused once it changes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import compose, ensemble, linear_model, preprocessing
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.tree import DecisionTreeRegressor

import sklearn_xai as xai
from sklearn_xai.exceptions import FallbackWarning, UnsupportedModelError
from tests.support.oracles import marginal_worth, shapley_values
from tests.support.versions import need_scikit_learn

X = np.random.default_rng(0).normal(size=(80, 3))
y = X[:, 0] * X[:, 1] + 2 * X[:, 2]
FAR = np.array([[9.0, 8.0, -7.0]])
RIDGE, TREE = linear_model.Ridge(), DecisionTreeRegressor(max_depth=4, random_state=0)
METHODS = [
    xai.SHAPExplainer,
    xai.LIMEExplainer,
    xai.PermutationImportance,
    xai.PartialDependence,
    xai.AccumulatedLocalEffects,
]


def far_out(rows):
    """Whether each row is in a corner that no row of X, and no mix of them, reaches."""
    return np.abs(np.asarray(rows)).max(axis=1) > 6


def changing_predictions(base):
    class Changed(base):
        def predict(self, X, **options):
            return super().predict(X, **options) + 100 * far_out(X)

    return Changed


def mixing_columns(base):
    class Changed(base):
        def transform(self, X):
            made = super().transform(X)
            return made + far_out(X)[:, None] * made[:, ::-1]

    return Changed


def patched(model):
    original = model.predict
    model.predict = lambda X: original(X) + 100 * far_out(X)
    return model


class OwnDecision(linear_model.Ridge):
    def _decision_function(self, X):
        return super()._decision_function(X) + 100 * far_out(X)


class ChangedFrozen(FrozenEstimator):
    def predict(self, X):
        return self.estimator.predict(X) + 100 * far_out(X)


def behind(step):
    return make_pipeline(step, linear_model.Ridge()).fit(X, y)


CHANGED = {
    "pipeline": lambda: changing_predictions(Pipeline)([("last", linear_model.Ridge())]).fit(X, y),
    "inner pipeline": lambda: behind(
        mixing_columns(Pipeline)([("scale", preprocessing.StandardScaler())])
    ),
    "search": lambda: changing_predictions(GridSearchCV)(RIDGE, {"alpha": [1]}, cv=2).fit(X, y),
    "frozen": lambda: ChangedFrozen(behind(None)),
    "private method": lambda: OwnDecision().fit(X, y),
    "instance": lambda: patched(linear_model.Ridge().fit(X, y)),
    "voting member": lambda: ensemble.VotingRegressor(
        [("a", TREE), ("b", changing_predictions(linear_model.Ridge)())]
    ).fit(X, y),
    "bagged tree": lambda: ensemble.BaggingRegressor(
        changing_predictions(DecisionTreeRegressor)(), 3, random_state=0
    ).fit(X, y),
    "scaler": lambda: behind(mixing_columns(preprocessing.StandardScaler)()),
    "selector": lambda: behind(mixing_columns(SelectKBest)(lambda X, y: X.var(axis=0), k=2)),
    "function": lambda: behind(mixing_columns(preprocessing.FunctionTransformer)()),
    "union": lambda: behind(mixing_columns(FeatureUnion)([("all", "passthrough")])),
    "columns": lambda: behind(
        mixing_columns(compose.ColumnTransformer)([("all", "passthrough", [0, 1, 2])])
    ),
}


@pytest.mark.parametrize("case", CHANGED)
def test_a_change_to_rare_rows_is_explained(case):
    model = CHANGED[case]()
    explanation = xai.SHAPExplainer(model).fit(X[:9]).explain(FAR)
    worth = marginal_worth(model.predict, FAR, X[:9])
    assert_allclose(explanation.values[0], shapley_values(worth), atol=1e-9)
    rows = np.column_stack([np.full(9, 9.0), X[:9, 1:]])
    for algorithm in ("auto", "brute"):
        curves = xai.PartialDependence(model, algorithm=algorithm).fit(X[:9]).curves(0, grid=[9])
        assert_allclose(curves.individual[:, 0], model.predict(rows), atol=1e-9)


def test_a_forced_algorithm_names_the_override():
    with pytest.raises(UnsupportedModelError, match="Changed overrides predict"):
        xai.SHAPExplainer(CHANGED["pipeline"](), algorithm="linear").fit(X)
    with pytest.raises(UnsupportedModelError, match="Changed makes a column from several"):
        xai.SHAPExplainer(CHANGED["scaler"](), algorithm="linear").fit(X).transform(FAR)


def test_subclasses_that_leave_predictions_alone_stay_exact():
    class Logged(linear_model.Ridge):
        def fit(self, X, y):
            self.n_rows_ = len(X)
            return super().fit(X, y)

        def describe(self):
            return f"{self.n_rows_} rows"

    class Cautious(linear_model.LogisticRegression):
        def predict(self, X):
            return self.predict_proba(X)[:, 1] > 0.9

    assert xai.SHAPExplainer(Logged()).fit(X, y).algorithm_ == "linear"
    model = Cautious().fit(X, y > 0)
    assert xai.SHAPExplainer(model).fit(X).algorithm_ == "linear"
    expected = permutation_importance(model, X, y > 0, random_state=0).importances_mean
    assert_allclose(xai.PermutationImportance(model).fit(X, y > 0).importances_mean_, expected)


def test_multiclass_sgd_normalises_its_sigmoids():
    need_scikit_learn("1.7", "The reference on our grid")
    model = linear_model.SGDClassifier("log_loss", random_state=0).fit(X, np.digitize(y, [-1, 1]))
    dependence = xai.PartialDependence(model).fit(X[:1])
    expected = partial_dependence(model, X, [2], custom_values={2: [-1.0, 1.0]}, method="brute")
    assert dependence.algorithm_ == "linear"
    assert_allclose(dependence.curves(2, X, grid=[-1, 1]).average.T, expected.average, atol=1e-12)


def test_lightgbm_that_stops_early_on_confident_rows_is_asked():
    lightgbm = pytest.importorskip("lightgbm")
    model = lightgbm.LGBMClassifier(n_estimators=20, pred_early_stop=True, verbose=-1).fit(X, y > 0)
    with pytest.raises(UnsupportedModelError, match="pred_early_stop"):
        xai.SHAPExplainer(model, algorithm="tree").fit(X)


def test_catboost_keeps_its_probability_threshold():
    catboost = pytest.importorskip("catboost")
    rows = X / 10 + (y > 0)[:, None] * [2, 2, 0]  # Every row is far from either threshold.
    model = catboost.CatBoostClassifier(40, depth=3, verbose=0, allow_writing_files=False)
    model.fit(rows, y > 0).set_probability_threshold(0.7)
    labels = model.classes_[(y > 0).astype(int)]
    expected = permutation_importance(model, rows, labels, random_state=0).importances_mean
    assert_allclose(xai.PermutationImportance(model).fit(rows, labels).importances_mean_, expected)


@pytest.mark.parametrize("method", [*METHODS, xai.GiniImportance])
@pytest.mark.parametrize("last", [TREE, KNeighborsRegressor()], ids=["parsed", "black box"])
def test_a_model_that_is_refitted_later_is_refused(method, last):
    if method is xai.GiniImportance and last is not TREE:
        last = ensemble.AdaBoostRegressor(n_estimators=3)
    model = make_pipeline(preprocessing.StandardScaler(), last.__sklearn_clone__()).fit(X, y)
    explainer = method(model).fit(X)
    model.fit(5 + 10 * X, -y)
    with pytest.raises(ValueError, match="refitted"):
        explainer.transform(X[:1])


def test_a_change_in_place_is_noticed_by_curves_and_importances():
    model = linear_model.SGDRegressor(random_state=0).fit(X, y)
    explainer = xai.PartialDependence(model).fit(X)
    model.partial_fit(X, -y)
    for call in (lambda: explainer.curves(0), lambda: explainer.feature_importances_):
        with pytest.raises(ValueError, match="refitted"):
            call()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "function", [lambda d: d.rank(pct=True), lambda d: d - d.mean(), lambda d: d.cumsum()]
)
def test_a_step_that_depends_on_its_batch_is_refused(method, function):
    step = preprocessing.FunctionTransformer(function)
    columns = compose.make_column_transformer((step, ["c"]), remainder="passthrough")
    frame = pd.DataFrame(X, columns=list("abc"))
    with pytest.raises(ValueError, match=r"other rows are in its batch.*ColumnTransformer"):
        method(make_pipeline(columns, RIDGE)).fit(frame, y)


def test_batch_dependence_that_only_explained_rows_show_is_refused():
    def model(rows):
        return np.where(np.isnan(rows), np.nanmean(rows, axis=0), rows) @ [1, 2, 3]

    explainer = xai.SHAPExplainer(model).fit(X)
    with pytest.raises(ValueError, match="other rows are in its batch"):
        explainer.transform(np.array([[np.nan, 0, 0], [5, 1, 1]]))


def test_a_copy_that_is_wrong_on_the_explained_rows_gives_way_to_the_model(monkeypatch):
    original = linear_model.Lasso.predict
    monkeypatch.setattr(
        linear_model.Lasso, "predict", lambda self, X: original(self, X) * (1 + far_out(X)), False
    )
    model = linear_model.Lasso(0.1).fit(X, y)
    explainer = xai.SHAPExplainer(model).fit(X[:9])
    with pytest.warns(FallbackWarning, match="own predictions"):
        values = explainer.transform(FAR)
    assert_allclose(values[0], shapley_values(marginal_worth(model.predict, FAR, X[:9])), atol=1e-9)
    assert explainer.algorithm_ == "linear"
    with pytest.raises(UnsupportedModelError, match="differs from its own predictions"):
        xai.SHAPExplainer(model, algorithm="linear").fit(X[:9]).transform(FAR)


def test_a_large_offset_hides_neither_a_refit_nor_a_dependence_on_the_batch():
    model = KNeighborsRegressor().fit(X, 20_000 + y)
    explainer = xai.SHAPExplainer(model).fit(X)
    model.fit(X, 20_000 - y)
    with pytest.raises(ValueError, match="refitted"):
        explainer.transform(X[:1])
    with pytest.raises(ValueError, match="other rows are in its batch"):
        xai.SHAPExplainer(lambda rows: 5000 + rows[:, 0] - rows[:, 0].mean()).fit(X)


@pytest.mark.parametrize("method", METHODS[:-1])  # ALE only looks new rows up in its curves.
@pytest.mark.parametrize(
    ("dtype", "is_high"),
    [("int64", lambda a: a.astype(str) == "3"), ("float32", lambda a: a / 10 > np.float64(0.3))],
)
def test_rows_that_would_change_the_predictions_of_the_background_are_refused(
    method, dtype, is_high
):
    background = pd.DataFrame({"a": np.repeat([0, 3], 40).astype(dtype), "b": X[:, 0]})
    row = pd.DataFrame({"a": [0.5], "b": [1.0]})
    explainer = method(lambda rows: 10 * is_high(rows.a) + rows.b).fit(background)
    with pytest.raises(ValueError, match=f"'a' from {dtype} to float64"):
        explainer.transform(row)
    harmless = method(lambda rows: 10 * (rows.a > 1) + rows.b).fit(background)
    assert harmless.explain(row).predictions == 1
