"""Each check finds its planted faults, and stays quiet about honest tables."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn import datasets as toys
from sklearn.model_selection import KFold

from sklearn_xai._data.validation import as_table
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._reports.checks.run import run_checks
from tests.support import datasets
from tests.support.held_out import held_out_of, twice
from tests.support.pictures import explanation_of

N = 2000


def checks_of(X, y, predictions=None, *, dropped=(), effects=None, groups=None, **options):
    """The findings for models that use every column but the `dropped` ones."""
    table, y, classes = as_table(X), np.asarray(y), None
    constant = np.zeros(len(y))
    if len(np.unique(y)) < 30:
        labels, y = np.unique(y, return_inverse=True)
        classes, constant = labels.tolist(), np.tile(np.bincount(y) / len(y), (len(y), 1))
    held_out = held_out_of(y, predictions or {"m": constant}, options.get("weights"), classes)
    held_out = twice(held_out) if options.get("repeated") else held_out
    explanations = {name: explanation_of(values, X) for name, values in (effects or {}).items()}
    importances = pd.DataFrame({name: e.importances() for name, e in explanations.items()})
    if not effects:
        importances = pd.DataFrame({"m": [1.0 * (n not in dropped) for n in table.names]})
    splits = options.get("splits") or list(KFold(5, shuffle=True, random_state=0).split(y))
    data = TrainingSet(table, y, None, split_params={"groups": groups})
    return run_checks(data, held_out, splits, explanations, importances, 0)


def found(*arguments, **options):
    return [(f.check, f.feature) for f in checks_of(*arguments, **options)]


def customers(kind="binary", n=N):
    """An honest table, its target, and the true probability of a binary one."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    X["plan"] = rng.choice(["basic", "plus", "pro"], n)
    X["price"] = rng.lognormal(12, 0.5, n).astype(int)
    margin = (1.3 * X["a"] - X["b"] + (X["plan"] == "pro") - 1.5).to_numpy()
    y = margin + rng.logistic(size=n)
    targets = {"binary": 1 * (y > 0), "classes": np.digitize(y, [-2, 0]), "number": y}
    return X, targets[kind], expit(margin)


def noise(rng):
    return rng.normal(size=N)


LEAKS = {
    "copy": ("binary", lambda y, r: y),
    "noisy copy": ("binary", lambda y, r: y + 0.3 * noise(r)),
    "flipped text": ("binary", lambda y, r: np.where(y ^ (r.random(N) < 0.05), "closed", "open")),
    "date of leaving": (
        "binary",
        lambda y, r: pd.Series(pd.to_datetime(r.integers(0, 999, N), unit="D")).where(y == 1),
    ),
    "refund for half": ("binary", lambda y, r: y * (r.random(N) < 0.5) * r.random(N)),
    "reason": ("binary", lambda y, r: [f"r{k}" for k in 2 * r.integers(0, 20, N) + y]),
    "class": ("classes", lambda y, r: np.array([5, 0, 9])[y] + noise(r)),
    "missing for a class": ("classes", lambda y, r: np.where(y == 1, np.nan, noise(r))),
    "noisy number": ("number", lambda y, r: y + 0.2 * y.std() * noise(r)),
    "transformed": ("number", lambda y, r: np.exp(-y)),
    "grade": ("number", lambda y, r: pd.qcut(y, 5, list("edcba"))),
}


@pytest.mark.parametrize("shape", LEAKS)
def test_a_leak_is_found_unless_every_model_drops_it(shape):
    kind, leak = LEAKS[shape]
    X, y, _ = customers(kind)
    assert found(X, y) == []
    X["x"] = leak(y, np.random.default_rng(1))
    assert found(X, y) == [("leakage", "x")]
    assert found(X, y, dropped=["x"]) == []


def test_two_leaks_do_not_hide_each_other():
    X, y, _ = customers("number")
    X["u"], X["v"] = y + 0.15 * y.std() * np.random.default_rng(1).normal(size=(2, N))
    assert sorted(found(X, y)) == [("leakage", "u"), ("leakage", "v")]


def test_a_feature_of_whole_groups_is_no_leak_if_the_groups_are_given():
    X, y, _ = customers()
    groups = np.arange(N) // 50
    X["height"] = X.pop("b").to_numpy()[groups]
    assert found(X, y[groups]) == [("leakage", "height")]
    assert found(X, y[groups], groups=groups) == []


def test_faults_are_found_in_a_wide_sparse_table():
    y = customers()[1]
    X = sparse.random(N, 1000, density=0.01, format="csr", random_state=0)
    X = sparse.hstack([X, y[:, None], np.arange(N)[:, None]], format="csr")
    rows = np.arange(N + 200) % N
    expected = [("leakage", "x1000"), ("id_feature", "x1001"), ("duplicate_rows", None)]
    assert found(X[rows], y[rows]) == expected


IDS = {
    "row number": lambda r: np.arange(N),
    "shuffled": lambda r: r.permutation(N) + 10_000.0,
    "with gaps": lambda r: np.cumsum(r.integers(1, 500, N)),
    "drawn": lambda r: r.choice(90_000, N, replace=False),
    "hashed": lambda r: r.integers(2**62, size=N),
    "text": lambda r: [f"{k:04}-VHVEG" for k in r.permutation(N)],
    "category": lambda r: pd.Categorical(r.permutation(N)),
}
MEASURES = {
    "income": lambda r: r.integers(20_000, 200_000, N),
    "sorted price": lambda r: np.sort(r.lognormal(17, 1, N).round()),
    "time": lambda r: pd.date_range("2020", periods=N, freq="h"),
    "time as text": lambda r: pd.date_range("2020", periods=N, freq="h").astype(str),
    "review": lambda r: [f"I waited for {k} minutes" for k in range(N)],
    "lists": lambda r: [[k, 1] for k in range(N)],
}


@pytest.mark.parametrize("shape", IDS | MEASURES)
def test_ids_are_told_from_measures(shape):
    X, y, _ = customers()
    X["x"] = (IDS | MEASURES)[shape](np.random.default_rng(1))
    assert found(X, y) == [("id_feature", "x")] * (shape in IDS)
    assert found(X, y, dropped=["x"]) == []


def test_a_repeated_id_is_known_by_its_name():
    X, y, _ = customers()
    X["customerID"] = X["paid"] = np.arange(N) // 4
    assert found(X, y) == [("id_feature", "customerID")]


@pytest.mark.parametrize("kind", ["binary", "number"])
def test_copies_are_found_only_across_folds(kind):
    X, y, _ = customers(kind)
    rows = np.arange(N + 100) % N
    X, y = X.iloc[rows], y[rows]
    splits = list(KFold(5, shuffle=True, random_state=0).split(y))
    share = sum(np.isin(rows[test], rows[train]).sum() for train, test in splits) / len(y)
    (finding,) = checks_of(X, y)
    assert finding.check == "duplicate_rows" and finding.message.startswith(f"{share:.1%}")
    assert found(X.assign(id=range(len(y))), y, dropped=["id"]) == [("duplicate_rows", None)]
    assert found(X, y, splits=[(np.flatnonzero(rows % 2), np.flatnonzero(rows % 2 == 0))]) == []
    assert found(X, y, splits=[(np.arange(0), np.arange(len(y)))]) == []


@pytest.mark.parametrize("n_columns", [3, 6, 8])
def test_discrete_columns_may_repeat_rows_by_chance(n_columns):
    X = pd.DataFrame(np.random.default_rng(1).integers(0, 4, (N, n_columns))).astype(str)
    y = customers()[1]
    assert found(X, y) == found(pd.get_dummies(X), y) == []


@pytest.mark.parametrize("repeated", [False, True])
def test_only_distorted_probabilities_are_poorly_calibrated(repeated):
    X, y, p = customers()
    logit = np.log(p / (1 - p))
    models = {"true": p, "balanced": expit(logit + 1), "bold": expit(3 * logit)}
    models |= {"timid": expit(logit / 2), "nearly": expit(logit + 0.1)}
    findings = checks_of(X, y, models, repeated=repeated)
    assert [(f.check, f.model) for f in findings] == [
        ("calibration", name) for name in ("balanced", "bold", "timid")
    ]
    # These weights are the ones for which the balanced model is right.
    assert found(X, y, {"m": models["balanced"]}, weights=np.exp(y)) == []


def test_few_positives_are_counted_once():
    X = customers()[0]
    y = np.arange(N) % 80 == 0
    for target in (y, ~y):
        (finding,) = checks_of(X, target, repeated=True)
        assert finding.check == "few_positives" and "25 of the 2,000" in finding.message
    assert found(X, np.arange(N) % 12 == 0) == []


def test_opposite_effects_count_only_for_features_that_matter():
    X, y, _ = customers("number", 300)
    values = np.column_stack([X["a"], X["b"], X["plan"] == "pro", 1e-8 * X["price"]])
    values -= values.mean(axis=0)
    curved = np.column_stack([X["a"] ** 2, values[:, 1:]])
    assert found(X, y, effects={"one": values, "two": curved, "three": 2 * values}) == []
    findings = checks_of(X, y, effects={"one": values, "two": values * [-1, 1, -1, -1]})
    assert [(f.check, f.feature) for f in findings] == [
        ("effect_direction", n) for n in ("a", "plan")
    ]
    assert (
        "higher {feature} raises the prediction in one but lowers it in two" in findings[0].message
    )


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
def test_toy_tables_raise_no_alarm(name):
    assert found(*getattr(toys, f"load_{name}")(return_X_y=True, as_frame=True)) == []


@pytest.mark.parametrize("name", ["adult", "housing", "seoul", "nsl_kdd"])
def test_real_tables_raise_no_alarm(name):
    X, y = getattr(datasets, name)()
    assert found(X, y != "normal" if name == "nsl_kdd" else y) == []
