"""Linear models behind affine steps and polynomial features are exact in their input columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import cluster, cross_decomposition, decomposition, random_projection
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LogisticRegression, PoissonRegressor, Ridge
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    PolynomialFeatures,
    RobustScaler,
    StandardScaler,
)

from sklearn_xai import SHAPExplainer
from sklearn_xai._data.validation import as_table
from sklearn_xai._models.linear import Linear
from sklearn_xai.exceptions import UnsupportedModelError
from tests.support.exactness import assert_exact_shap, assert_same_perturbations
from tests.support.oracles import marginal_worth, shapley_values

PCA = decomposition.PCA
rng = np.random.default_rng(0)
X = rng.exponential(size=(150, 5)) @ (np.eye(5) + 0.2) + 1
y = X[:, 0] * X[:, 1] - X[:, 2] ** 2 + X[:, 4] + rng.normal(size=150)
labels = np.digitize(y, np.quantile(y, [0.3, 0.7]))
frame = pd.DataFrame(X, columns=list("abcde")).assign(
    b=np.where(X[:, 1] > 4, np.nan, X[:, 1]), d=rng.choice(list("uvw"), 150)
)

STEPS = {
    "pca": [PCA(3)],
    "whitened": [StandardScaler(), PCA(3, whiten=True), MinMaxScaler()],
    "two projections": [PCA(4), RobustScaler(), decomposition.TruncatedSVD(2)],
    "selected": [PCA().set_output(transform="pandas"), SelectKBest(f_regression, k=2)],
    "incremental": [decomposition.IncrementalPCA(3, whiten=True)],
    "factors": [decomposition.FactorAnalysis(2)],
    "ica": [decomposition.FastICA(2, random_state=0)],
    "sparse pca": [decomposition.SparsePCA(2, max_iter=5, random_state=0)],
    "gaussian": [random_projection.GaussianRandomProjection(3, random_state=0)],
    "sparse projection": [random_projection.SparseRandomProjection(3, random_state=0)],
    "agglomeration": [cluster.FeatureAgglomeration(2)],
    "lda": [LinearDiscriminantAnalysis()],
    "nca": [NeighborhoodComponentsAnalysis(2, max_iter=3)],
    "quadratic": [PolynomialFeatures()],
    "quartic": [StandardScaler(), PolynomialFeatures(4, include_bias=False), StandardScaler()],
    "products": [MinMaxScaler(), PolynomialFeatures((2, 5), interaction_only=True), PCA(4)],
    "union": [
        FeatureUnion(
            [
                ("pca", PCA(2)),
                ("none", "drop"),
                ("own", "passthrough"),
                ("root", FunctionTransformer(lambda rows: rows**0.5)),
                ("products", make_pipeline(StandardScaler(), PolynomialFeatures())),
            ],
            transformer_weights={"pca": 3},
        ),
        StandardScaler(),
    ],
}


@pytest.mark.parametrize("name", STEPS)
def test_steps_before_a_regressor(name):
    model = make_pipeline(*STEPS[name], Ridge()).fit(X, labels)
    if name == "union":  # Its function cannot be pickled.
        values = SHAPExplainer(model, algorithm="linear").fit(X).transform(X[:1])
        assert_allclose(values[0], shapley_values(marginal_worth(model.predict, X[:1], X)))
    else:
        assert_exact_shap(model, model.predict, X[:120], X[-2:])


@pytest.mark.parametrize("name", ["PLSRegression", "PLSSVD", "PLSCanonical", "CCA"])
def test_cross_decompositions_as_steps(name):
    step = getattr(cross_decomposition, name)(1).fit(X, y)
    model = make_pipeline(step, Ridge().fit(step.transform(X), y))
    assert_exact_shap(model, model.predict, X[:20], X[-1:])


def _on_frame(name):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    if name == "one-hot first":
        columns = make_column_transformer(
            (numbers, list("abce")), (OneHotEncoder(), ["d"]), sparse_threshold=1
        )
        return [columns, PolynomialFeatures(3)]
    mixing = PCA(2) if name == "pca" else PolynomialFeatures()
    parts = [
        ("numbers", make_pipeline(numbers, mixing), list("abc")),
        ("levels", OneHotEncoder(), [3]),
        ("empty", PCA(), []),
    ]
    weights = {"numbers": 0.5}
    return [ColumnTransformer(parts, remainder="passthrough", transformer_weights=weights)]


@pytest.mark.parametrize("name", ["pca", "polynomial", "one-hot first"])
def test_frames_and_classes(name):
    model = make_pipeline(*_on_frame(name), LogisticRegression(C=0.01, max_iter=1000))
    model.fit(frame, labels)
    assert_exact_shap(model, model.decision_function, frame[:30], frame[-2:])
    assert_same_perturbations(model, frame[:40], labels[:40])
    explainer = SHAPExplainer(model, response_method="predict_proba").fit(frame[:8])
    assert explainer._model.parsed.link is not None
    expected = shapley_values(marginal_worth(model.predict_proba, frame[-1:], frame[:8]))
    assert_allclose(explainer.explain(frame[-1:]).values[0], expected, atol=1e-10)


@pytest.mark.parametrize("step", [PCA(3), PolynomialFeatures(3)])
def test_perturbations_of_a_regressor_and_a_log_link(step):
    model = make_pipeline(StandardScaler(), step, Lasso(0.1)).fit(X, y)
    assert_same_perturbations(model, X[:40], y[:40], feature_groups={"pair": [0, 3]})
    model = make_pipeline(StandardScaler(), step, PoissonRegressor(max_iter=500)).fit(X, labels)
    assert_exact_shap(model, lambda rows: np.log(model.predict(rows)), X[:20], X[-1:])


def test_products_in_single_precision_beside_other_columns():
    rows = frame.drop(columns="b").astype(dict.fromkeys("ace", np.float32))
    columns = make_column_transformer((PolynomialFeatures(), list("ace")), (OneHotEncoder(), ["d"]))
    model = make_pipeline(columns, Ridge()).fit(rows, y)
    assert_exact_shap(model, model.predict, rows[:20], rows[-1:], atol=1e-5)


def test_products_of_many_levels_stay_sparse():
    rows = rng.integers([100, 60, 3, 2], size=(400, 4))
    model = make_pipeline(OneHotEncoder(), PolynomialFeatures(), Ridge()).fit(
        rows, rows.sum(axis=1)
    )
    assert_exact_shap(model, model.predict, rows[:20], rows[-1:])
    assert_same_perturbations(model, rows[:20], y[:20])


def test_a_model_that_kept_no_term():
    model = make_pipeline(PolynomialFeatures(), Lasso(1e6)).fit(X, y)
    assert_exact_shap(model, model.predict, X[:20], X[-1:])


def test_text_beside_a_projection_and_a_function():
    texts = frame.assign(d=[f"{level}x word{i % 7}" for i, level in enumerate(frame.d)])
    filled = make_pipeline(FunctionTransformer(lambda rows: rows.fillna(0)), PCA(2))
    columns = make_column_transformer((filled, list("abce")), (TfidfVectorizer(), "d"))
    model = make_pipeline(columns, Ridge()).fit(texts, y)
    values = SHAPExplainer(model, algorithm="linear").fit(texts).transform(texts[:1])
    assert_allclose(values[0], shapley_values(marginal_worth(model.predict, texts[:1], texts)))


def test_a_wide_sparse_table_and_single_precision():
    wide = sparse.random(200, 30_000, 1e-3, "csr", np.float32, np.random.default_rng(0))
    model = make_pipeline(decomposition.TruncatedSVD(4), Ridge()).fit(wide, rng.normal(size=200))
    explainer = SHAPExplainer(model, algorithm="linear").fit(wide)
    slopes, mean = model[-1].coef_ @ model[0].components_, np.ravel(wide.mean(axis=0))
    assert_allclose(explainer.transform(wide[:2]), (wide[:2].toarray() - mean) * slopes, atol=1e-6)


class RenamedPCA(PCA):
    pass


class ClippedPCA(PCA):
    def transform(self, X):
        return np.minimum(super().transform(X), 1e6)


def test_a_subclass_that_keeps_the_arithmetic_is_exact():
    model = make_pipeline(RenamedPCA(3), Ridge()).fit(X, labels)
    assert_exact_shap(model, model.predict, X[:120], X[-2:])


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([PCA(3), MinMaxScaler(clip=True)], "MinMaxScaler is not linear, and follows PCA"),
        ([PCA(3), PolynomialFeatures()], "PolynomialFeatures is not linear"),
        ([Normalizer(), PCA(3)], "Normalizer"),
        ([ClippedPCA(3)], "ClippedPCA"),
        ([cluster.FeatureAgglomeration(2, pooling_func=np.max)], "FeatureAgglomeration"),
        ([make_column_transformer((PCA(), [0, 1]), (Normalizer(), [2, 3]))], "Normalizer"),
    ],
)
def test_the_step_in_the_way_is_named(steps, reason):
    with pytest.raises(UnsupportedModelError, match=reason):
        SHAPExplainer(make_pipeline(*steps, Ridge()), algorithm="linear").fit(X, y)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_mixed_rows_of_a_linear_model(container):
    linear, group_of = Linear(rng.normal(size=(5, 3)), np.arange(3.0)), np.array([1, -1, 0, 1, 2])
    first, second = rng.integers(len(X), size=(2, 50))
    from_first = rng.integers(2, size=(50, 4), dtype=bool)  # No column is in the last group.
    rows = np.where(from_first[:, group_of] | (group_of < 0), X[first], X[second])
    mixed = linear.mixed_rows(as_table(container(X)), group_of)
    assert_allclose(mixed.predict(first, second, from_first), linear.predict(rows))
    assert linear.offers("mixed_rows")
    assert not Linear(np.ones((5000, 1)), np.ones(1)).offers("mixed_rows")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("nothing", [[], pd.Index([]), [False] * 5])
def test_the_remainder_is_what_no_other_part_takes(nothing):
    columns = make_column_transformer(
        (OneHotEncoder(), ["d"]), ("drop", ["b"]), (PCA(), nothing), remainder=PCA(2)
    )
    model = make_pipeline(columns, Ridge()).fit(frame, y)
    assert_exact_shap(model, model.predict, frame[:20], frame[-1:])
