import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR

from sklearn_xai import LIMEExplainer

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 4))


def curved(rows):
    return 2 * rows[:, 0] + rows[:, 1] * rows[:, 2] + np.sin(2 * rows[:, 1])


def forest(rows=X, y=None, **params):
    y = curved(X) if y is None else y
    return ensemble.RandomForestRegressor(5, random_state=0, **params).fit(rows, y)


def mixed_frame():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {
            "Temperature": np.where(rng.random(400) < 0.1, np.nan, rng.integers(0, 15, 400) / 2),
            "Season": rng.choice(["Winter", "Spring", "Summer"], 400),
            "Hour": rng.integers(0, 24, 400),
            "Holiday": rng.random(400) < 0.2,
        }
    )
    y = frame["Temperature"].fillna(9) + 3 * (frame["Season"] == "Winter") + frame["Hour"] % 3
    return frame, y - 2 * frame["Holiday"]


def mixed_model(last):
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["Season", "Hour"]),
        (SimpleImputer(add_indicator=True), ["Temperature"]),
        remainder="passthrough",
    )
    return make_pipeline(encoder, last).fit(*mixed_frame())


def enumerated(predict, background, row, groups, width, mass=None):
    """The weighted regression on every sample that the distribution can give."""
    mass = np.ones(len(background)) if mass is None else mass
    edges = np.nanquantile(np.repeat(background, mass.astype(int), axis=0), [0.25, 0.5, 0.75], 0)

    def bins(rows):
        return np.where(np.isnan(rows), -1, (rows[:, None] > edges).sum(axis=1))

    replacements = np.array(list(itertools.product(range(len(background)), repeat=len(groups))))
    samples = np.empty((len(replacements), background.shape[1]))
    for replacement, columns in zip(replacements.T, groups, strict=True):
        samples[:, columns] = background[replacement][:, columns]
    same = bins(samples) == bins(row[None])
    design = np.column_stack([same[:, columns].all(axis=1) for columns in groups])
    weights = mass[replacements].prod(axis=1) * np.exp(-(~design).sum(axis=1) / (2 * width**2))
    return LinearRegression().fit(design * 1.0, predict(samples), sample_weight=weights)


def assert_within_errors(sampled, expected, slack=1e-9):
    assert (np.abs(sampled.values - expected) <= 4.5 * sampled.standard_errors + slack).all()


@pytest.mark.parametrize("groups", [[[0], [1], [2]], [[0, 2], [1]]])
@pytest.mark.parametrize("seed", range(4))
def test_exact_weights_equal_the_regression_on_all_possible_samples(seed, groups):
    rng = np.random.default_rng(seed)
    rows = np.where(rng.random((400, 3)) < 0.15, np.nan, X[:, :3].round(1))
    model = [
        ensemble.RandomForestRegressor(3),
        ensemble.HistGradientBoostingRegressor(max_iter=5),
        ensemble.ExtraTreesClassifier(3),
        ensemble.HistGradientBoostingClassifier(max_iter=3),
    ][seed].set_params(random_state=0)
    model.fit(rows, curved(X) if seed < 2 else np.digitize(curved(X), [-1, 1]))
    method = ["predict", "predict", "predict_proba", "decision_function"][seed]
    background, mass, width = rows[:22], np.append(1.0, rng.integers(1, 4, 21)), rng.uniform(0.5, 2)
    lime = LIMEExplainer(
        model,
        kernel_width=width,
        algorithm="exact",
        response_method=method,
        feature_groups={f"g{columns[0]}": columns for columns in groups},
    ).fit(background, sample_weight=mass)
    explanation = lime.explain(background[:5])
    for position, row in enumerate(background[:5]):
        fit = enumerated(getattr(model, method), background, row, groups, width, mass)
        assert_allclose(explanation.values[position], fit.coef_.T, atol=1e-9)
        assert_allclose(explanation.base_values[position], fit.intercept_, atol=1e-9)
    assert explanation.standard_errors is None


def test_exact_weights_need_no_seed_and_no_samples():
    one, other = (
        LIMEExplainer(forest(), random_state=seed, n_samples=size).fit(X)
        for seed, size in [(1, 100), (2, 5000)]
    )
    assert one.algorithm_ == "exact"
    assert_array_equal(one.transform(X[:20]), other.transform(X[:20]))


def algorithms(model, background, rows, **params):
    explainers = (LIMEExplainer(model, algorithm=a, **params) for a in ("exact", "sampling"))
    return [explainer.fit(background).explain(rows) for explainer in explainers]


def test_algorithms_agree_behind_a_pipeline_on_seen_and_unseen_values():
    frame, _ = mixed_frame()
    background = frame[frame["Season"] != "Winter"].dropna()
    model = mixed_model(ensemble.GradientBoostingRegressor(n_estimators=30, random_state=0))
    exact, sampled = algorithms(model, background, frame[:40])
    assert_within_errors(sampled, exact.values)
    assert_allclose(sampled.base_values, exact.base_values, atol=0.15)
    assert_allclose(sampled.fidelity, exact.fidelity, atol=0.01)
    assert (exact.values[:, 1][frame["Season"][:40] == "Winter"] > 2).all()


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_algorithms_agree_on_native_categories_and_sparse_rows(library):
    module = pytest.importorskip(library)
    if library == "xgboost":
        model = module.XGBRegressor(n_estimators=10, enable_categorical=True, n_jobs=1)
    else:
        model = module.LGBMRegressor(n_estimators=10, min_data_per_group=5, verbose=-1, n_jobs=1)
    frame, y = mixed_frame()
    frame = frame.astype({"Season": "category", "Hour": "category"})
    for rows, target in (frame, y), (sparse.csr_matrix(X * (X > -0.5)), curved(X)):
        exact, sampled = algorithms(model.fit(rows, target), rows, rows[:10])
        assert_within_errors(sampled, exact.values)


@pytest.mark.parametrize("seed", range(3))
def test_algorithms_agree_on_a_committee_with_groups_and_weights(seed):
    members = [("forest", forest()), ("boosted", ensemble.GradientBoostingRegressor(max_depth=2))]
    model = ensemble.VotingRegressor(members, weights=[1, 3]).fit(X, curved(X))
    mass = np.random.default_rng(seed).exponential(size=60)
    exact, sampled = (
        LIMEExplainer(
            model, algorithm=algorithm, feature_groups={"g": [seed, 3]}, random_state=seed
        )
        .fit(X[:60], sample_weight=mass)
        .explain(X[50:80])
        for algorithm in ("exact", "sampling")
    )
    assert_within_errors(sampled, exact.values)


def test_standard_errors_match_the_spread_over_seeds():
    rows = np.column_stack([X, np.arange(400) < 2])  # The last column is rarely set.
    model = forest(rows, curved(X) + 5 * rows[:, 4], bootstrap=False, max_depth=7)
    exact = LIMEExplainer(model).fit(rows).transform(rows[:6])
    scores = []
    for seed in range(60):
        lime = LIMEExplainer(model, algorithm="sampling", n_samples=1000, random_state=seed)
        sampled = lime.fit(rows).explain(rows[:6])
        scores.append((sampled.values - exact) / sampled.standard_errors)
    assert_allclose(np.std(scores, axis=(0, 1)), 1, atol=0.2)
    assert np.abs(np.mean(scores, axis=0)).max() < 0.5


@pytest.mark.parametrize("discretize", [True, False])
def test_a_surrogate_is_the_weighted_fit_to_its_neighborhood(discretize):
    frame, _ = mixed_frame()
    model = mixed_model(Ridge())
    lime = LIMEExplainer(model, n_samples=500, discretize=discretize).fit(frame)
    rows = pd.concat([frame[:2], frame[frame["Temperature"].isna()][:1].assign(Season="Fall")])
    explanation = lime.explain(rows)
    for position in range(3):
        around = lime.neighborhood(rows.iloc[position])
        assert around.samples.dtypes.equals(frame.dtypes)
        assert_allclose(around.predictions, model.predict(around.samples))
        fit = LinearRegression().fit(around.design, around.predictions, around.weights)
        assert_allclose(explanation.values[position], fit.coef_, atol=1e-6)
        fitted = lime.predict_surrogate(rows, around.samples)[position]
        assert_allclose(fitted, fit.predict(around.design), atol=1e-6)
        fidelity = r2_score(around.predictions, fitted, sample_weight=around.weights)
        assert_allclose(explanation.fidelity[position], fidelity)


@pytest.mark.parametrize("discretize", [True, False])
def test_agrees_with_the_mean_of_many_runs_of_lime(discretize):
    tabular = pytest.importorskip("lime.lime_tabular")
    rows = np.random.default_rng(0).normal(size=(4000, 4))
    if discretize:  # Here lime's truncated normals are close to the real values in a quartile.
        rows = np.random.default_rng(0).uniform(-2, 2, size=(4000, 4))
    model = forest(rows, curved(rows), max_depth=6)
    theirs = tabular.LimeTabularExplainer(
        rows, mode="regression", discretize_continuous=discretize, random_state=0
    )
    ours = LIMEExplainer(model, discretize=discretize, n_samples=50_000).fit(rows).explain(rows[:2])
    for row, values, intercept in zip(rows, ours.values, ours.base_values, strict=False):
        runs = [theirs.explain_instance(row, model.predict) for _ in range(15)]
        weights = np.mean([[w for _, w in sorted(run.local_exp[1])] for run in runs], axis=0)
        tolerance = 0.04 * np.abs(ours.values).max()
        assert_allclose(values, weights, atol=tolerance)
        assert_allclose(intercept, np.mean([run.intercept[1] for run in runs]), atol=tolerance)


def test_continuous_weights_of_a_linear_model_are_its_slopes_per_deviation():
    rows, slopes = np.vstack([X * [1, 10, 0.1, 1], [0, 0, 0, 1e4]]), np.array([1, -2, 3, 0.5])
    lime = LIMEExplainer(lambda rows: rows @ slopes, discretize=False).fit(rows)
    explanation = lime.explain(rows[-3:])
    assert_allclose(explanation.values, np.tile(slopes * rows.std(axis=0), (3, 1)), rtol=1e-6)
    assert_allclose(explanation.base_values, rows.mean(axis=0) @ slopes, rtol=1e-6)
    assert_allclose(explanation.fidelity, 1)
    assert explanation.conditions[0].tolist() == ["x0", "x1", "x2", "x3"]


@pytest.mark.parametrize(
    ("model", "method"),
    [(SVR(), "predict"), (SVC(), "decision_function"), (SVR(kernel="poly"), "predict")],
)
def test_an_svm_is_explained_as_its_own_predictions_are(model, method):
    model = make_pipeline(StandardScaler(), model).fit(X, np.sign(curved(X)))
    parsed, called = (LIMEExplainer(m).fit(X) for m in (model, getattr(model, method)))
    assert_allclose(parsed.transform(X[:3]), called.transform(X[:3]), atol=1e-10)
    with pytest.raises(ValueError, match="NaN"):
        parsed.explain([[0, np.nan, 0, 0]])


@pytest.mark.parametrize("library", ["sklearn", "lightgbm"])
def test_boosted_probabilities_are_explained_as_the_models_own_are(library):
    model = ensemble.HistGradientBoostingClassifier(max_iter=5)
    if library == "lightgbm":
        model = pytest.importorskip(library).LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1)
    frame, y = mixed_frame()
    frame = frame.astype({"Season": "category"})
    model.fit(frame, np.digitize(y, [3, 6]))
    rows = frame[:3].assign(Season=["Winter", "Fall", None])
    parsed, called = (LIMEExplainer(m, output=1).fit(frame) for m in (model, model.predict_proba))
    assert_allclose(parsed.transform(rows), called.transform(rows), atol=1e-10)


def test_missing_samples_do_not_tilt_a_slope():
    rows = np.where(X[:, [3]] > 0.7, [np.nan, 1], 1) * X[:, :2]
    lime = LIMEExplainer(lambda r: np.nan_to_num(r[:, 0], nan=5), discretize=False).fit(rows)
    assert_within_errors(lime.explain(np.array([[1.5, 0]])), [np.nanstd(rows[:, 0]), 0])


def test_conditions_read_as_a_person_would_write_them():
    frame, _ = mixed_frame()
    rows = frame[:4].assign(
        Temperature=[0, 2.5, 99, np.nan], Season=["Winter", None, "Fall", "Summer"], Hour=22
    )
    conditions = LIMEExplainer(mixed_model(Ridge())).fit(frame).explain(rows).conditions
    low, middle, high = (f"{q:g}" for q in frame["Temperature"].quantile([0.25, 0.5, 0.75]))
    assert conditions[:, :3].tolist() == [
        [f"Temperature ≤ {low}", "Season = Winter", "Hour = 22"],
        [f"{low} < Temperature ≤ {middle}", "Season is missing", "Hour = 22"],
        [f"Temperature > {high}", "Season = Fall", "Hour = 22"],
        ["Temperature is missing", "Season = Summer", "Hour = 22"],
    ]
    assert conditions[0, 3] == f"Holiday = {frame['Holiday'][0]}"


@pytest.mark.parametrize("keys", [["x1"], [1], "x1", [False, True]])
def test_numbers_can_be_declared_categorical(keys):
    rows = np.arange(80.0).reshape(40, 2)
    lime = LIMEExplainer(lambda r: r[:, 1], categorical_features=keys).fit(rows)
    assert lime.explain(rows[:1]).conditions[0].tolist() == ["x0 ≤ 19.5", "x1 = 1"]


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-9, 0), (1e7, 0), (1e-6, 2020)])
def test_every_condition_is_true_of_its_row(scale, shift):
    rows = X * scale + shift
    rows = np.vstack([rows, np.nextafter(np.quantile(rows, [0.25, 0.5], axis=0), np.inf)])
    lime = LIMEExplainer(curved, n_samples=200).fit(rows[:400])
    for value, condition in zip(rows[:, 0], lime.explain(rows).conditions[:, 0], strict=True):
        assert eval(condition.replace("≤", "<="), {"x0": value})


def test_a_group_of_dummies_is_one_categorical_feature():
    frame, y = mixed_frame()
    dummies = pd.get_dummies(frame[["Season", "Holiday"]], dtype=float)
    model = forest(dummies, y)
    groups = {"Season": list(dummies.columns[1:])}
    explanation = LIMEExplainer(model, feature_groups=groups).fit(dummies).explain(dummies[:5])
    assert explanation.conditions[:, 1].tolist() == [f"Season_{s} = 1" for s in frame["Season"][:5]]
    plain = LIMEExplainer(
        lambda rows: model.predict(pd.get_dummies(rows, dtype=float)),
    ).fit(frame[["Holiday", "Season"]].astype({"Season": "category"}))
    assert_within_errors(plain.explain(frame[["Holiday", "Season"]][:5]), explanation.values)


@pytest.mark.parametrize("algorithm", ["exact", "sampling"])
def test_max_features_keeps_each_outputs_own_strongest(algorithm):
    model = forest(y=X[:, :2] * 3 + X[:, 2:] * 0.1)
    full, one = (
        LIMEExplainer(model, algorithm=algorithm, max_features=k).fit(X).explain(X[:5])
        for k in (None, 1)
    )
    assert_array_equal(one.values != 0, np.tile(np.eye(4, 2, dtype=bool), (5, 1, 1)))
    assert_allclose(one.values[:, 0, 0], full.values[:, 0, 0], atol=0.03)
    assert_allclose(one.base_values, full.base_values, atol=0.3)


def test_every_class_has_its_own_intercept_and_fidelity():
    model = LogisticRegression().fit(X, np.array(list("abc"))[np.digitize(curved(X), [-1, 1])])
    explanation = LIMEExplainer(model).fit(X).explain(X[:3])
    assert_allclose(explanation.base_values.sum(axis=1), 1)
    for label in "abc":
        alone = LIMEExplainer(model, output=label).fit(X).explain(X[:3])
        for field in ("values", "base_values", "fidelity", "standard_errors"):
            assert_allclose(getattr(explanation.for_output(label), field), getattr(alone, field))
    assert explanation[1].conditions.shape == (1, 4)


@pytest.mark.parametrize("algorithm", ["exact", "sampling"])
def test_a_row_depends_on_neither_other_rows_nor_workers_nor_dtypes(algorithm):
    frame, _ = mixed_frame()
    model = mixed_model(ensemble.RandomForestRegressor(3, random_state=0))
    rows = frame[:20].assign(Season=["Fall", "Monsoon", "Winter", "Fall"] * 5)
    lime = LIMEExplainer(model, algorithm=algorithm, n_samples=400).fit(frame)
    together = lime.transform(rows)
    assert_allclose(together[:4], np.vstack([lime.transform(rows[i : i + 1]) for i in range(4)]))
    assert_allclose(pickle.loads(pickle.dumps(lime)).set_params(n_jobs=2).transform(rows), together)
    dtypes = {"Season": "category", "Hour": "Int64", "Temperature": "float32"}
    other = LIMEExplainer(model, algorithm=algorithm, n_samples=400).fit(frame.astype(dtypes))
    assert_allclose(other.transform(rows), together)


@pytest.mark.parametrize(
    "params", [{}, {"algorithm": "sampling"}, {"discretize": False}, {"max_features": 1}]
)
def test_columns_that_never_vary_get_no_weight(params):
    rows = np.column_stack([X[:, 0], np.ones(400), np.full(400, np.nan)])
    explanation = LIMEExplainer(forest(rows), **params).fit(rows).explain(rows[:3])
    assert explanation.values[:, 0].all()
    assert not explanation.values[:, 1:].any()
    assert explanation.conditions[0, 1:].tolist() == ["x1 = 1", "x2 is missing"]
    single = LIMEExplainer(forest(rows), **params).fit(rows[:1]).explain(rows[:1])
    assert not single.values.any()
    assert_allclose(single.base_values, single.predictions)
    assert_allclose(single.fidelity, 1)


@pytest.mark.parametrize("container", ["polars", "pyarrow", "objects"])
def test_other_containers_give_the_same_explanation(container):
    polars = pytest.importorskip("polars")
    frame, _ = mixed_frame()
    model, seasons = mixed_model(Ridge()), polars.Enum(["Winter", "Summer", "Spring"])
    other = polars.from_pandas(frame).cast({"Season": seasons})
    rows = {"polars": other, "pyarrow": other.to_arrow(), "objects": frame.astype(object)}[
        container
    ]

    def predict(samples):
        assert container != "polars" or samples.schema == other.schema
        return model.predict(samples if container == "objects" else samples.to_pandas())

    found = LIMEExplainer(predict, n_samples=300, categorical_features="Hour").fit(rows)
    expected = LIMEExplainer(model, n_samples=300).fit(frame).explain(frame[:20])
    assert_allclose(found.transform(rows[:20]), expected.values)
    assert_array_equal(found.explain(rows[:20]).conditions, expected.conditions)


def test_a_column_piled_up_at_its_maximum_still_has_two_bins():
    rows = np.minimum(X, -1.0)
    explanation = LIMEExplainer(lambda r: r[:, 0]).fit(rows).explain(np.full((1, 4), -1.0))
    assert_within_errors(explanation, [-1 - X[X[:, 0] < -1, 0].mean(), 0, 0, 0])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"algorithm": "exact"}, "'exact' cannot explain"),
        ({"algorithm": "exact", "discretize": False}, "continuous surrogates"),
        ({"algorithm": "tree"}, "algorithm must be"),
        ({"kernel_width": 0}, "kernel_width must be"),
        ({"kernel_width": np.nan}, "kernel_width must be"),
        ({"max_features": 0}, "max_features must be"),
        ({"discretize": "decile"}, "discretize must be"),
        ({"n_samples": 4}, "cannot determine 4 weights"),
        ({"n_samples": 10**9}, "Lower n_samples"),
        ({"categorical_features": ["x9"]}, "categorical_features names 'x9'"),
        ({"categorical_features": [True]}, "mask of 1 columns"),
    ],
)
def test_bad_parameters_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        LIMEExplainer(curved, **params).fit(X)


def test_bad_rows_are_refused():
    lime = LIMEExplainer(curved, discretize=False).fit(X)
    with pytest.raises(ValueError, match="contains infinity"):
        LIMEExplainer(Ridge()).fit(X, curved(X)).transform([[0, np.inf, 0, 0]])
    with pytest.raises(ValueError, match="takes one row"):
        lime.neighborhood(X[:2])
    with pytest.raises(ValueError, match="'x1' holds an infinity"):
        lime.explain([[0, np.inf, 0, 0]])
    with pytest.raises(ValueError, match="'x1' holds an infinity"):
        lime.fit(np.vstack([X, [0, np.inf, 0, 0]]))
