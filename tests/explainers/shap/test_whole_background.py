"""Sampled values against all rows given to `fit`, compared with enumeration."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_xai import SHAPExplainer
from sklearn_xai.exceptions import FallbackWarning, UnsupportedModelError
from tests.support.oracles import marginal_worth, shapley_values

RNG = np.random.default_rng(0)
X = RNG.normal(size=(700, 7)) + RNG.normal(size=(700, 1)) / 2
X[:, 5] = X[:, 5] > 1
SCORE = X[:, 0] + X[:, 1] * X[:, 2] - np.abs(X[:, 3]) + 2 * X[:, 5] + X[:, 4] / 2
LABELS = SCORE + RNG.logistic(size=700) > 0
ROWS = X[:20]


def curved(rows):
    """Ignores the last column."""
    return expit(2 * rows[:, 0] * rows[:, 5] + rows[:, 1] * rows[:, 2] - rows[:, 3] + rows[:, 4])


def enumerated(predict, rows, weights=None, n_players=7):
    """Columns from `n_players` on are always present."""
    groups = [[j] for j in range(n_players)]
    games = (marginal_worth(predict, row[None], X, groups, weights) for row in rows)
    return np.array([shapley_values(worth) for worth in games])


def assert_precise_and_honest(explanation, truth):
    errors = explanation.values - truth.reshape(explanation.values.shape)
    assert np.linalg.norm(errors) < 0.05 * np.linalg.norm(truth)
    assert np.mean(np.abs(errors) <= 2 * explanation.standard_errors + 1e-12) >= 0.88
    assert np.mean(np.abs(errors) >= explanation.standard_errors / 4) > 0.55  # Normal errors: 0.8.
    totals = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(totals, explanation.predictions, atol=1e-9)


def boosted():
    return HistGradientBoostingClassifier(max_iter=15, max_depth=4, learning_rate=0.4)


@pytest.fixture(scope="module")
def black_box():
    return SHAPExplainer(curved).fit(X)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (LogisticRegression(), LABELS),
        (LogisticRegression(), np.digitize(SCORE, [-1, 0.5])),
        (boosted(), LABELS),
        (CalibratedClassifierCV(LogisticRegression(), method="isotonic", cv=2), LABELS),
        (VotingClassifier([("a", boosted()), ("b", LogisticRegression())], voting="soft"), LABELS),
    ],
    ids=["logistic", "three classes", "boosted", "calibrated", "voting"],
)
def test_probabilities_are_close_to_those_of_the_whole_table(model, y):
    explainer = SHAPExplainer(model, response_method="predict_proba").fit(X, y)
    assert (explainer.algorithm_, len(explainer.background_)) == ("kernel", len(X))
    outputs = slice(1 if y is LABELS else 0, None)
    truth = enumerated(lambda rows: explainer.predict_proba(rows)[:, outputs], ROWS[:12])
    assert_precise_and_honest(explainer.explain(ROWS[:12]), truth)


def test_a_log_target_in_its_own_units_with_weights():
    weights = np.exp(X[:, 1]) * (X[:, 2] > -1)
    model = TransformedTargetRegressor(Ridge(), func=np.log, inverse_func=np.exp)
    model.fit(X, np.exp(SCORE / 2))
    explanation = SHAPExplainer(model).fit(X, sample_weight=weights).explain(ROWS)
    assert_precise_and_honest(explanation, enumerated(model.predict, ROWS, weights))


def test_a_black_box(black_box):
    explanation = black_box.explain(ROWS)
    assert_precise_and_honest(explanation, enumerated(curved, ROWS))
    np.testing.assert_allclose(black_box.expected_value_, curved(X).mean())
    np.testing.assert_allclose(explanation.values[:, 6], 0, atol=1e-15)


def test_a_rare_label_has_honest_errors_that_differ_between_rows():
    def is_flagged(rows):
        return rows @ np.linspace(0.3, 1, 7) > 6.5

    assert 0 < is_flagged(X).mean() < 0.02
    rows = np.repeat(X[:1], 20, axis=0)
    rows[:, 0] += np.arange(20) / 100  # The same label, and nearly the same values.
    explanation = SHAPExplainer(is_flagged).fit(X).explain(rows)
    errors = explanation.values - enumerated(is_flagged, rows).reshape(20, 7)
    assert np.mean(np.abs(errors) <= 2 * explanation.standard_errors) >= 0.9
    assert np.linalg.norm(errors.mean(axis=0)) < 0.5 * np.linalg.norm(errors) / np.sqrt(20)


def test_a_linear_function_comes_out_exactly():
    slopes = np.arange(7.0)
    values = SHAPExplainer(lambda rows: rows @ slopes).fit(X).transform(ROWS)
    np.testing.assert_allclose(values, (ROWS - X.mean(axis=0)) * slopes, atol=1e-6)


@pytest.mark.parametrize("is_parsed", [False, True])
def test_skipped_features_stay_present(is_parsed):
    model = LogisticRegression().fit(X, LABELS)
    predict = (lambda rows: model.predict_proba(rows)[:, 1]) if is_parsed else curved
    options = {"response_method": "predict_proba"} if is_parsed else {}
    explainer = SHAPExplainer(model if is_parsed else curved, skip_features=[5, 6], **options)
    explanation = explainer.fit(X).explain(ROWS)
    assert_precise_and_honest(explanation, enumerated(predict, ROWS, n_players=5))


def test_a_row_does_not_depend_on_the_others_or_on_storage(black_box):
    values = black_box.transform(ROWS)
    np.testing.assert_allclose(black_box.transform(ROWS[[7, 3]]), values[[7, 3]], atol=1e-9)
    loaded = pickle.loads(pickle.dumps(black_box)).set_params(n_jobs=2)
    np.testing.assert_allclose(loaded.transform(ROWS), values, atol=1e-9)


def test_every_container_gives_the_same_values():
    def values(table):
        model = LogisticRegression(tol=1e-12, solver="newton-cholesky").fit(table, LABELS)
        return SHAPExplainer(model, response_method="predict_proba").fit(table).transform(table[:5])

    for table in (pd.DataFrame(X), sparse.csr_array(X)):
        np.testing.assert_allclose(values(table), values(X), atol=1e-7)


@pytest.mark.parametrize(("max_evals", "most"), [("auto", 10_000), (150, 150), (3000, 3000)])
def test_the_budget_holds(max_evals, most):
    counts = []

    def counting(rows):
        counts.append(len(rows))
        return np.sin(3 * rows.sum(axis=1))

    explainer = SHAPExplainer(counting, max_evals=max_evals).fit(X)
    assert sum(counts) < 50_000
    counts.clear()
    explainer.transform(ROWS)
    assert 0.7 * most * len(ROWS) < sum(counts) <= most * len(ROWS)


def test_errors_include_the_rows_that_fit_has_left_out():
    table = RNG.normal(size=(100_000, 6))
    table[:, 0] = RNG.lognormal(size=len(table))
    slopes = np.ones(6)
    explanation = SHAPExplainer(lambda rows: rows @ slopes).fit(table).explain(table[:3])
    assert explanation.background_size == (20_000, 100_000)
    errors = np.abs(explanation.values - (table[:3] - table.mean(axis=0)))
    assert errors.min() > 1e-5
    assert (errors < 3 * explanation.standard_errors).all()


def test_interactions_of_few_features_sum_to_the_sampled_values(black_box):
    pairs = black_box.interactions(ROWS[:2])
    np.testing.assert_allclose(pairs.values.sum(axis=2), black_box.transform(ROWS[:2]), atol=1e-9)
    np.testing.assert_allclose(pairs.values[:, :6, 6], 0, atol=1e-12)
    assert np.abs(pairs.values[:, 1, 2]).min() > 1e-3


def test_interactions_are_refused_for_a_row_whose_fallback_samples():
    def mixes_far_out(rows):
        return np.where(rows[:, [1]] > 50, rows[:, ::-1], rows)

    table = np.hstack([X, X**2])
    model = make_pipeline(FunctionTransformer(mixes_far_out), Ridge()).fit(table, SCORE)
    explainer = SHAPExplainer(model, max_background=20).fit(table)
    rows = table[:2].copy()
    rows[1, 1] = 99
    assert explainer.interactions(rows[:1]).values.shape == (1, 14, 14)
    refusal = pytest.raises(ValueError, match=r"need an exact algorithm.*mixes_far_out")
    with pytest.warns(FallbackWarning), refusal:
        explainer.interactions(rows)


def test_the_least_budget_does_not_grow_with_the_background():
    with pytest.raises(ValueError, match="at least 131"):
        SHAPExplainer(curved, max_evals=100).fit(X)
    assert np.isfinite(SHAPExplainer(curved, max_evals=131).fit(X).transform(ROWS)).all()


def test_an_explicit_background_is_still_enumerated():
    explainer = SHAPExplainer(curved, max_background=None).fit(X)
    assert explainer.algorithm_ == "exact"
    np.testing.assert_allclose(
        explainer.transform(ROWS[:2]), enumerated(curved, ROWS[:2]), atol=1e-12
    )


def add_ratio(rows):
    return np.column_stack([rows, rows[:, 0] / (1 + rows[:, 1] ** 2)])


@pytest.mark.parametrize(
    ("model", "options", "cause", "remedy"),
    [
        (boosted(), {"response_method": "predict_proba"}, "is not additive", "'raw' gives exact"),
        (CalibratedClassifierCV(boosted(), cv=2), {}, "CalibratedClassifierCV", "model inside"),
        (
            make_pipeline(FunctionTransformer(add_ratio), RandomForestClassifier(3)),
            {},
            "add_ratio",
            "Apply that step first",
        ),
        (
            make_pipeline(FunctionTransformer(add_ratio), boosted()),
            {"response_method": "predict_proba"},
            "add_ratio",
            "on its columns, with response_method='raw'",
        ),
        (
            FixedThresholdClassifier(boosted()),
            {"response_method": "predict"},
            "FixedThresholdClassifier's predict",
            "'raw' gives exact",
        ),
        (GaussianNB(), {}, "GaussianNB is not a sum", "Pass a tree or linear model"),
    ],
)
def test_the_reason_names_the_cause_and_the_remedy(model, options, cause, remedy, capsys):
    explainer = SHAPExplainer(model, max_evals=200, progress=True, **options).fit(X, LABELS)
    assert cause in explainer.algorithm_reason_
    assert remedy in explainer.algorithm_reason_
    assert explainer.algorithm_reason_ in repr(explainer).replace("\n# ", " ")
    explainer.transform(ROWS)
    assert cause in capsys.readouterr().err
    with pytest.raises(UnsupportedModelError, match=f"{cause}.*{remedy}"):
        explainer.set_params(algorithm="tree").fit(X, LABELS)


@pytest.mark.parametrize(
    "model", [boosted(), CalibratedClassifierCV(boosted(), cv=2), GaussianNB()]
)
def test_the_remedy_for_enumerated_values_promises_speed_and_not_exactness(model):
    explainer = SHAPExplainer(model, response_method="predict_proba").fit(X[:50, :3], LABELS[:50])
    assert explainer.algorithm_ == "exact"
    assert "a faster algorithm" in explainer.algorithm_reason_
    assert "exact values" not in explainer.algorithm_reason_


def test_the_reason_of_an_exact_algorithm():
    explainer = SHAPExplainer(HistGradientBoostingRegressor(max_iter=3)).fit(X, SCORE)
    assert "exact, because the model is a sum of trees" in explainer.algorithm_reason_
    assert "#" not in repr(explainer)


def test_the_reason_does_not_name_an_adapter():
    formulas = pytest.importorskip("statsmodels.formula.api")
    frame = pd.DataFrame(X[:50, :2], columns=["a", "b"])
    results = formulas.logit("y ~ a + b", frame.assign(y=1 * LABELS[:50])).fit(disp=0)
    explainer = SHAPExplainer(results, response_method="predict").fit(frame)
    assert "the predict of the model is not additive" in explainer.algorithm_reason_
