"""The report's first screen, and the checks as a comparison runs them."""

import re
from html import unescape

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sklearn_xai import ModelComparison
from sklearn_xai._reports.leads import leads

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(400, 3)), columns=list("abc"))
y = 2 * X.a + X.b + rng.normal(size=400)
CHURN = np.where(y > 1, "Yes", "No")
MODELS = {"linear": LogisticRegression(), "tree": DecisionTreeClassifier(random_state=0)}


def compare(models, rows, target, **options):
    settings = {"cv": 2, "max_rows": 20, "include_rows": False} | options
    return ModelComparison(models, **settings).fit(rows, target)


def text_of(comparison):
    body = re.sub("<script>.*</script>", "", comparison.to_html().split("<body>")[1], flags=re.S)
    return " ".join(unescape(re.sub("<.*?>", "", body)).split())


def test_a_model_that_is_far_behind_in_few_folds_is_not_called_as_good():
    text = text_of(compare(MODELS, X, CHURN))
    assert "Ahead, but not surely" in text and "to rule out tree" in text
    assert f"against {np.mean(CHURN == 'No'):.3f} for always answering “No”" in text
    assert "followed by b." in text  # The feature c is noise.


def test_the_lead_that_is_shown_is_the_one_that_is_in_doubt():
    models = {"all": LinearRegression(), "near": LinearRegression(), "far": LinearRegression()}
    for name, weights in {"all": [2, 1, 0], "near": [2, 0.7, 0], "far": [2, 1, 0.5]}.items():
        models[name].fit(X, X @ weights)
    rows = X.assign(c=np.where(np.arange(400) == 0, 100.0, 0))
    found = compare(models, rows, X @ [2, 1, 0], cv="prefit", scoring="neg_mean_absolute_error")
    assert found._findings.rivals == ["far"] and "ahead of far, give or take" in text_of(found)


def test_a_certain_but_trivial_advantage_is_not_named():
    weights = {"all": [2, 0.02, 0], "worse": [1, 0, 0]}
    models = {name: LinearRegression().fit(X, X @ each) for name, each in weights.items()}
    found = compare(models, X.assign(b=X.a), X.a * 2.02, cv="prefit")
    gap, error = (found.loss_gaps_[name, "worse"]["b"] for name in ("gap", "standard_error"))
    assert gap > 2.5 * error and "all gets more out of a than" in text_of(found)


def test_the_page_says_when_a_model_has_a_smaller_background():
    found = compare({"linear": LinearRegression(), "machine": SVR()}, X, y)
    sizes = [len(X), found.explanations_["machine"].background_size[0]]
    assert sizes[1] < sizes[0]
    expected = "against {0} of {0} background rows. Some models use fewer, down to {1}."
    assert expected.format(*sizes) in text_of(found)


def test_scores_that_differ_by_rounding_tie():
    by_fold = pd.DataFrame({"first": [1 - 6e-16] * 5, "second": [1.0] * 5})
    [(name, lead)] = leads(by_fold, by_fold.mean(), 0.25).items()
    assert name == "second" and lead.mean == 0 and lead.n_wins == 0


def test_a_best_model_without_gain_is_not_recommended():
    text = text_of(compare({"dummy": DummyClassifier()}, X[:24], CHURN[:24]))
    assert "That is no clear gain." in text
    assert "leaks the target" not in text  # There are too few rows to look.


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_gain_does_not_depend_on_the_targets_unit(scale):
    models = {"linear": LinearRegression()}
    assert compare(models, X, scale * y, scoring="neg_mean_squared_error").checks_.empty


def test_a_large_gain_counts_even_in_two_folds():
    found = compare({"tree": DecisionTreeClassifier(max_depth=3, random_state=0)}, X, CHURN)
    assert "no_gain" not in found.checks_["check"].tolist()


def test_a_tree_that_overfits_is_found_without_a_rival():
    target = y + np.random.default_rng(1).normal(size=400)
    found = compare({"tree": DecisionTreeRegressor(random_state=0)}, X, target, cv=5)
    assert found.checks_["check"].tolist() == ["overfitting"]


@pytest.mark.parametrize(
    ("check", "rows", "target"),
    [
        ("leakage", X.assign(refund=1.0 * (y > 1)), CHURN),
        ("id_feature", X.assign(customer=np.random.default_rng(1).permutation(400)), CHURN),
        ("duplicate_rows", pd.concat([X, X[:60]]), np.append(CHURN, CHURN[:60])),
        ("few_positives", X, y > 4),
        ("calibration", X, CHURN),
    ],
)
def test_planted_faults_are_found_and_listed_first(check, rows, target):
    checks = compare(MODELS, rows, target).checks_["check"].tolist()
    assert check in checks
    assert checks[0] == check or check in ("few_positives", "calibration")


def test_opposite_effects_are_found():
    models = {
        name: LinearRegression().fit(X, X @ [2, sign, 0])
        for name, sign in [("up", 1), ("down", -1)]
    }
    checks = compare(models, X, y, cv="prefit", max_rows=100).checks_.set_index("check")
    assert (
        "A higher b raises the prediction in up but lowers it in down"
        in checks.loc["effect_direction", "message"]
    )


def test_models_may_be_named_by_numbers():
    found = compare(dict(zip([1, 0], MODELS.values(), strict=True)), X, CHURN, segments="a")
    assert found.best_model_ == 1 and "Poor calibration: 0." in text_of(found)


def test_a_native_booster_is_described_with_its_parameters():
    lightgbm = pytest.importorskip("lightgbm")
    parameters = {"objective": "binary", "num_leaves": 5, "verbose": -1, "num_threads": 1}
    booster = lightgbm.train(parameters, lightgbm.Dataset(X[:200], y[:200] > 1), 3)
    origin = compare({"booster": booster}, X[200:], 1 * (y[200:] > 1), cv="prefit").provenance_
    assert "num_leaves=5" in origin["models"]["booster"]
    assert origin["versions"]["lightgbm"] == lightgbm.__version__


@pytest.mark.parametrize(
    ("model", "target", "message"),
    [
        (LinearRegression(), pd.DataFrame({"months": np.exp(y), "event": y > 0}), "survival"),
        (LogisticRegression(), y, "continuous numbers"),
        (LogisticRegression(), ["No"] * 400, "only one class"),
    ],
)
def test_targets_that_do_not_suit_the_models_are_refused(model, target, message):
    with pytest.raises(ValueError, match=message):
        compare({"model": model}, X, target)
