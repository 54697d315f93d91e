"""Each kind of model takes the algorithm that it should, and gets the values of the definition."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn import compose, ensemble, linear_model, preprocessing, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_xai import SHAPExplainer
from tests.support.oracles import marginal_worth, shapley_interactions, shapley_values

X = np.random.default_rng(0).normal(size=(120, 5)) * [1, 1, 2, 0.5, 1]
REAL = X[:, 0] * X[:, 1] + X[:, 2] + np.sin(X[:, 3]) * X[:, 4] * X[:, 0]
TARGETS = {
    "real": REAL,
    "count": np.exp(REAL / 4).round(),
    "two": np.where(REAL > 0, "yes", "no"),
    "three": np.digitize(REAL, [-1, 1]),
    "reals": np.column_stack([REAL, X[:, 4]]),
    "labels": np.column_stack([REAL > 0, X[:, 4] > 0]).astype(int),
}
TREE, CLASS_TREE = DecisionTreeRegressor(random_state=0), DecisionTreeClassifier(max_depth=4)
RIDGE, LOGISTIC = linear_model.Ridge(), linear_model.LogisticRegression()
BOOSTED = ensemble.HistGradientBoostingClassifier(max_iter=8, min_samples_leaf=5)
POISSON = ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=8, min_samples_leaf=5)


def predict(model):
    return model.predict


def margin(model):
    return model.decision_function


def log_of_prediction(model):
    return lambda X: np.log(model.predict(X))


def probability(model):
    def shown(X):
        columns = model.predict_proba(X)
        if isinstance(columns, list):
            return np.column_stack([target[:, 1] for target in columns])
        return columns[:, 1] if columns.shape[1] == 2 else columns

    return shown


def scores(model):
    return model.score_samples


CASES = [
    (RIDGE, "reals", "auto", predict, "linear"),
    (linear_model.Lasso(0.1), "real", "raw", predict, "linear"),
    (LOGISTIC, "two", "auto", margin, "linear"),
    (LOGISTIC, "three", "auto", margin, "linear"),
    (LOGISTIC, "two", "predict_proba", probability, "exact"),
    (linear_model.RidgeClassifier(), "labels", "auto", margin, "linear"),
    (linear_model.PoissonRegressor(), "count", "auto", log_of_prediction, "linear"),
    (linear_model.TweedieRegressor(power=0), "count", "auto", predict, "linear"),
    (linear_model.TweedieRegressor(power=1.5), "count", "predict", predict, "exact"),
    (LinearDiscriminantAnalysis(), "three", "auto", margin, "linear"),
    (PLSRegression(), "reals", "auto", predict, "linear"),
    (svm.LinearSVC(), "three", "auto", margin, "linear"),
    (svm.SVR(kernel="linear"), "real", "auto", predict, "linear"),
    (svm.SVC(kernel="linear"), "three", "auto", margin, "exact"),
    (svm.SVC(decision_function_shape="ovo"), "three", "auto", margin, "exact"),
    (svm.SVC(C=100), "two", "auto", margin, "product_kernel"),
    (svm.SVR(), "real", "auto", predict, "product_kernel"),
    (svm.SVR(gamma=300), "real", "auto", predict, "product_kernel"),
    (svm.NuSVR(gamma="auto"), "real", "auto", predict, "product_kernel"),
    (svm.SVR(kernel="poly"), "real", "auto", predict, "exact"),
    (svm.OneClassSVM(), "real", "auto", margin, "product_kernel"),
    (svm.OneClassSVM(), "real", "score_samples", scores, "product_kernel"),
    (KernelRidge(kernel="rbf"), "reals", "auto", predict, "product_kernel"),
    (
        make_pipeline(preprocessing.StandardScaler(), svm.SVR()),
        "real",
        "auto",
        predict,
        "product_kernel",
    ),
    (BOOSTED, "two", "decision_function", margin, "tree"),
    (BOOSTED, "two", "predict_proba", probability, "exact"),
    (BOOSTED, "three", "predict_proba", probability, "exact"),
    (POISSON, "count", "auto", log_of_prediction, "tree"),
    (POISSON, "count", "predict", predict, "exact"),
    (ensemble.IsolationForest(n_estimators=4), "real", "score_samples", scores, "exact"),
    (ensemble.IsolationForest(n_estimators=4), "real", "decision_function", margin, "exact"),
    (ensemble.AdaBoostRegressor(n_estimators=4), "real", "auto", predict, "exact"),
    (ensemble.BaggingRegressor(RIDGE, 3, max_features=3), "real", "auto", predict, "linear"),
    (
        ensemble.VotingRegressor(
            [("a", TREE), ("b", "drop"), ("c", RIDGE), ("d", svm.SVR())], weights=[1, 9, 2, 3]
        ),
        "real",
        "auto",
        predict,
        "tree",
    ),
    (
        ensemble.VotingClassifier(
            [("a", CLASS_TREE), ("b", ensemble.ExtraTreesClassifier(3))], voting="soft"
        ),
        "two",
        "auto",
        probability,
        "tree",
    ),
    (
        ensemble.VotingClassifier([("a", CLASS_TREE), ("b", BOOSTED)], voting="soft"),
        "two",
        "auto",
        probability,
        "exact",
    ),
    (ensemble.StackingRegressor([("a", TREE), ("b", RIDGE)]), "real", "auto", predict, "tree"),
    (MultiOutputRegressor(TREE), "reals", "auto", predict, "tree"),
    (MultiOutputClassifier(CLASS_TREE), "labels", "auto", probability, "tree"),
    (CalibratedClassifierCV(CLASS_TREE, cv=2), "three", "auto", probability, "exact"),
    (
        compose.TransformedTargetRegressor(RIDGE, func=np.log1p, inverse_func=np.expm1),
        "count",
        "auto",
        predict,
        "exact",
    ),
    (GridSearchCV(TREE, {"max_depth": [2, 4]}, cv=2), "real", "auto", predict, "tree"),
    (KNeighborsClassifier(), "three", "auto", probability, "exact"),
    (make_pipeline(PCA(3), TREE), "real", "auto", predict, "exact"),
    (make_pipeline(PCA(3), BOOSTED), "two", "auto", margin, "exact"),
    (make_pipeline(preprocessing.PolynomialFeatures(), RIDGE), "real", "auto", predict, "linear"),
    (make_pipeline(preprocessing.Normalizer(), RIDGE), "real", "auto", predict, "exact"),
]


@pytest.mark.parametrize(
    ("model", "target", "method", "function", "algorithm"),
    CASES,
    ids=lambda value: getattr(value, "__name__", str(value).split("(")[0]),
)
def test_values_equal_enumeration(model, target, method, function, algorithm):
    model = SHAPExplainer(model).fit(X, TARGETS[target]).estimator_
    weights = np.arange(1.0, 11)
    grouped = {"feature_groups": {"ends": [0, 4]}, "skip_features": [2]}
    for options, groups in [({}, None), (grouped, [[0, 4], [1], [3]])]:
        explainer = SHAPExplainer(FrozenEstimator(model), response_method=method, **options)
        explanation = explainer.fit(X[:10], sample_weight=weights).explain(X[9:12])
        worth = marginal_worth(function(model), X[[11]], X[:10], groups, weights)
        assert explainer.algorithm_ == algorithm
        assert explanation.standard_errors is None
        assert_allclose(explanation.values[2], shapley_values(worth), atol=1e-9)
        assert_allclose(
            explainer.interactions(X[9:12]).values[2], shapley_interactions(worth), atol=1e-9
        )
        assert_allclose(explanation.base_values[2], worth[0], atol=1e-9)
        assert_allclose(explanation.predictions, function(model)(X[9:12]), atol=1e-9)
        mean = np.average(function(model)(X[:10]), axis=0, weights=weights)
        assert_allclose(explainer.expected_value_, mean, atol=1e-9)


@pytest.fixture
def table():
    frame = pd.DataFrame(X, columns=list("abcde"))
    return frame.assign(
        b=frame.b.mask(frame.e > 1),
        c=np.array(["x y", "y z", "z", "x_z"])[np.digitize(frame.c, [-1, 0, 3])],
        d=frame.d > 0,
        e=pd.Categorical(np.where(frame.e > 0, "up", "down")),
    )


def columns(*parts, **options):
    return compose.make_column_transformer(*parts, **options)


ONE_HOT = preprocessing.OneHotEncoder(drop="first", min_frequency=15)
IMPUTED = make_pipeline(SimpleImputer(add_indicator=True), preprocessing.StandardScaler())
ENCODERS = {
    "one-hot": columns((ONE_HOT, ["e", "c"]), remainder=IMPUTED),
    "sparse": columns((ONE_HOT, [2, 3, 4]), ("passthrough", slice("a", "a")), sparse_threshold=1),
    "ordinal and target": columns(
        (preprocessing.OrdinalEncoder(), ["d", "e"]),
        (preprocessing.TargetEncoder(), ["c", "e"]),
        (IMPUTED, compose.make_column_selector(dtype_include="float")),
    ),
    "nested": make_pipeline(
        columns((columns((ONE_HOT, [0, 1]), remainder=IMPUTED), ["c", "e", "b", "a"])),
        make_union(preprocessing.SplineTransformer(), preprocessing.FunctionTransformer(np.exp)),
        SelectKBest(f_regression, k=20),
    ),
    "text and bins": columns(
        (CountVectorizer(analyzer="char"), "c"),
        (
            make_pipeline(SimpleImputer(), preprocessing.KBinsDiscretizer()),
            [True] * 2 + [False] * 3,
        ),
    ),
}


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize(
    ("last", "algorithm"),
    [
        (TREE, "tree"),
        (RIDGE, "linear"),
        (svm.SVR(), "product_kernel"),
        (svm.SVR(kernel="poly"), "exact"),
    ],
)
def test_pipelines_are_explained_in_their_input_columns(table, encoder, last, algorithm):
    explainer = SHAPExplainer(make_pipeline(ENCODERS[encoder], last), max_background=9).fit(
        table, REAL
    )
    assert explainer.algorithm_ == algorithm
    worth = marginal_worth(explainer.estimator_.predict, table[3:4], explainer.background_)
    assert_allclose(explainer.transform(table[3:4])[0], shapley_values(worth), atol=1e-9)


def test_a_step_that_mixes_columns_is_named(table):
    model = make_pipeline(columns((KNNImputer(), ["a", "b"])), TREE)
    with pytest.raises(ValueError, match="KNNImputer makes a column from several"):
        SHAPExplainer(model, algorithm="tree").fit(table, REAL)
    assert SHAPExplainer(model).fit(table, REAL).algorithm_ == "exact"


@pytest.mark.parametrize(
    "convert", [pd.DataFrame.copy, pd.DataFrame.convert_dtypes, pl.from_pandas]
)
def test_a_function_gets_the_dtypes_of_fit(table, convert):
    rows = convert(table.assign(a=(10 * table.a).astype(int)))

    def function(frame):
        assert list(frame.dtypes) == list(rows.dtypes)
        return np.where(np.asarray(frame["e"] == "up", bool), np.asarray(frame["a"], float), 1.0)

    values = SHAPExplainer(function).fit(rows[:9]).transform(rows[9:10])
    assert_allclose(
        values[0], shapley_values(marginal_worth(function, rows[9:10], rows[:9])), atol=1e-12
    )


@pytest.mark.parametrize("last", [RIDGE, TREE, svm.SVR(), svm.SVR(kernel="poly")])
def test_sparse_rows_and_mixed_dtypes_give_the_values_of_floats(last):
    clean = np.column_stack([X[:, :3].clip(0), X[:, 3] > 0, X[:, 4].round()])
    frame = pd.DataFrame(clean).astype({3: bool, 4: "Int64"})
    model = SHAPExplainer(last).fit(clean, REAL).estimator_
    expected = SHAPExplainer(model).fit(clean[:20]).transform(clean[:5])
    assert_allclose(SHAPExplainer(model).fit(frame[:20]).transform(frame[:5]), expected, atol=1e-12)
    matrix = sparse.csr_matrix(clean)
    found = SHAPExplainer(last, max_background=None).fit(matrix, REAL)
    dense = SHAPExplainer(found.estimator_, max_background=None).fit(clean)
    assert_allclose(found.transform(matrix[:5]), dense.transform(clean[:5]), atol=1e-9)


def test_probability_and_margin_are_different_labelled_results():
    model = linear_model.LogisticRegression().fit([[0, 0], [1, 1]], [0, 1])
    model.coef_, model.intercept_ = np.array([[6.0, -4.0]]), np.zeros(1)
    explain = lambda **options: SHAPExplainer(model, **options).fit([[0, 0]]).explain([[1, 1]])  # noqa: E731
    on_margin, on_probability = explain(), explain(response_method="predict_proba")
    assert (on_margin.scale, on_probability.scale) == ("log-odds", "probability")
    assert_allclose(on_margin.values, [[6, -4]])
    assert_allclose(on_probability.values, [[0.680, -0.299]], atol=1e-3)
    assert_allclose(explain(output=0).values, [[-6, 4]])
    assert_allclose(explain(output=0, response_method="predict_proba").predictions, expit(-2))


@pytest.mark.parametrize("algorithm", ["exact", "kernel"])
@pytest.mark.parametrize("model", [BOOSTED, ensemble.RandomForestClassifier(3, random_state=0)])
def test_the_algorithm_changes_neither_scale_nor_background(model, algorithm):
    fast = SHAPExplainer(model).fit(X, TARGETS["three"]).explain(X[:2])
    slow = SHAPExplainer(model, algorithm=algorithm).fit(X, TARGETS["three"]).explain(X[:2])
    assert (fast.scale, fast.background_size) == (slow.scale, slow.background_size)
    assert_allclose(fast.values, slow.values, atol=1e-9)


def test_a_value_function_of_the_users_own():
    def worst_case(row, coalitions, predict, background):
        return [predict(np.where(present, row, background)).min() for present in coalitions]

    def mean(row, coalitions, predict, background, weights):
        return [weights @ predict(np.where(present, row, background)) for present in coalitions]

    model, options = (
        RIDGE.__sklearn_clone__().fit(X, REAL),
        {"feature_groups": {"g": [1, 3]}, "skip_features": [4]},
    )
    explanation = SHAPExplainer(model, value_function=worst_case).fit(X[:20]).explain(X[:1])
    masks = (np.arange(32)[:, None] >> np.arange(5)) & 1
    worth = np.array(worst_case(X[0], masks, model.predict, X[:20]))
    assert_allclose(explanation.values[0], shapley_values(worth), atol=1e-12)
    found, expected = (
        SHAPExplainer(model, value_function=function, **options)
        .fit(X[:20], sample_weight=np.arange(20))
        .explain(X[:3])
        for function in (mean, "marginal")
    )
    assert_allclose(found.values, expected.values, atol=1e-12)
    assert_allclose(found.base_values, expected.base_values, atol=1e-12)


def raises(X):
    raise KeyError("age")


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (raises, {}, "model raised this"),
        (lambda X: np.where(X[:, 0] > 1, np.nan, 0), {}, "NaN or infinity"),
        (lambda X: X.sum(), {}, r"returned shape \(\)"),
        (lambda X: np.full(len(X), "yes"), {}, "only numbers"),
        (RIDGE, {"response_method": "predict_proba"}, "Ridge has no response_method"),
        (RIDGE, {"algorithm": "tree"}, "its exact algorithm is 'linear'"),
        (RIDGE, {"algorithm": "fast"}, "algorithm must be one of"),
        (RIDGE, {"value_function": "tree_path"}, "needs a sum of trees"),
        (RIDGE, {"value_function": "interventional"}, "value_function must be"),
        (RIDGE, {"value_function": lambda *_: [1.0, 2.0, 3.0]}, "value_function returned shape"),
        (RIDGE, {"feature_groups": {"a": [0], "b": [0]}}, "in one only"),
        (RIDGE, {"skip_features": ["x_1"]}, "Did you mean 'x1'"),
        (RIDGE, {"max_background": 0}, "max_background must be"),
        (RIDGE, {"algorithm": "exact", "max_evals": 50}, "too small to enumerate"),
    ],
)
def test_errors_name_the_cause(model, options, message):
    with pytest.raises((ValueError, KeyError), match=message):
        SHAPExplainer(model, **options).fit(X, REAL).transform(X[:2])
