"""Whatever `fit` was given, results are about the rows as given, or the rows are refused."""

import pickle
import re
from functools import cache, partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import sklearn_xai as xai

pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")
xgboost = pytest.importorskip("xgboost")
lightgbm = pytest.importorskip("lightgbm")
catboost = pytest.importorskip("catboost")

pytestmark = pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")

N_PAIRS = 14
METHODS = [
    xai.SHAPExplainer,
    partial(xai.SHAPExplainer, algorithm="exact"),
    partial(xai.LIMEExplainer, n_samples=50),
    partial(xai.PartialDependence, algorithm="brute"),
    xai.AccumulatedLocalEffects,
]
IDS = 2**62 + np.array([1, 5001, 9001])


@cache
def numbers():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"count": rng.poisson(0.8, 200), "time": 1.7e9 + rng.integers(900, size=200)})
    X["other"] = rng.poisson(1.0, 200).astype(float)
    return X, 5 * (X["count"] == 0) + (X["time"] - 1.7e9) / 100 + X["other"]


@cache
def mixed():
    rng = np.random.default_rng(0)
    kind, key = rng.integers(4, size=200), rng.integers(3, size=200)
    X = pd.DataFrame({"size": rng.normal(size=200), "id": IDS[key]})
    X["kind"] = pd.Categorical.from_codes(kind, list("pqrs"))
    return X, X["size"] + 3 * kind + 2 * key


@cache
def dated():
    rng = np.random.default_rng(0)
    when = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(rng.integers(9e7, size=200), "ms")
    return pd.DataFrame({"size": rng.normal(size=200), "when": when}), None


def with_column(name, change):
    return lambda X: X.assign(**{name: change(X[name])})


FRAMES = {
    "pandas": lambda X: X.copy(),
    "nullable": lambda X: X.convert_dtypes(),
    "arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "pyarrow": lambda X: pa.Table.from_pandas(X, preserve_index=False),
}
NUMBERS = FRAMES | {
    "float32 frame": lambda X: X.astype("f4"),
    "reordered": lambda X: X.iloc[:, ::-1],
    "float64": lambda X: X.to_numpy("f8"),
    "float32": lambda X: X.to_numpy("f4"),
    "int64": lambda X: X.to_numpy("i8"),
    "objects": lambda X: X.to_numpy(object),
    "csr": lambda X: sparse.csr_matrix(X.to_numpy("f8")),
    "csc float32": lambda X: sparse.csc_matrix(X.to_numpy("f4")),
}
MIXED = FRAMES | {
    "reversed levels": with_column("kind", lambda c: c.cat.reorder_categories(list("srqp"))),
    "fewer levels": with_column(
        "kind", lambda c: c.where(c != "p", "q").astype(str).astype("category")
    ),
    "text": with_column("kind", lambda c: c.astype(str)),
    "unsigned": with_column("id", lambda c: c.astype("uint64")),
    "all objects": lambda X: X.astype(object),
    "objects": lambda X: X.to_numpy(object),
    "enum": lambda X: (
        pl.from_pandas(X).cast({"kind": pl.String}).cast({"kind": pl.Enum(list("qpsr"))})
    ),
}
DATED = FRAMES | {
    "Seoul": with_column("when", lambda c: c.dt.tz_convert("Asia/Seoul")),
    "naive": with_column("when", lambda c: c.dt.tz_localize(None)),
    "seconds": with_column("when", lambda c: c.dt.as_unit("s")),
    "polars Seoul": lambda X: pl.from_pandas(DATED["Seoul"](X)),
    "polars naive": lambda X: pl.from_pandas(DATED["naive"](X)),
    "polars date": lambda X: pl.from_pandas(DATED["naive"](X)).cast({"when": pl.Date}),
}


def as_pandas(X):
    return X.to_pandas() if hasattr(X, "to_pandas") else pd.DataFrame(X)


def local_time(X):
    size, when = (column for _, column in as_pandas(X).items())
    return (
        size.to_numpy(float) * when.dt.hour.to_numpy(float)
        + when.dt.microsecond.to_numpy(float) / 1e5
    )


def category_codes(X):
    return X["size"].to_numpy(float) * X["kind"].cat.codes.to_numpy()


def encoded_pipeline(X, y):
    encoder = OneHotEncoder(handle_unknown="ignore"), [1, 2]
    return make_pipeline(make_column_transformer(encoder, remainder="passthrough"), Ridge()).fit(
        X, y
    )


def xgb(**settings):
    return xgboost.XGBRegressor(n_estimators=8, max_depth=3, n_jobs=1, **settings)


def lgb():
    return lightgbm.LGBMRegressor(n_estimators=8, min_child_samples=5, n_jobs=1, verbose=-1)


def cat():
    return catboost.CatBoostRegressor(8, verbose=0, allow_writing_files=False, thread_count=1)


def codes_of(X):
    return np.c_[X["size"], X["id"], X["kind"].cat.codes]


MODELS = {
    "histogram": (numbers, NUMBERS, HistGradientBoostingRegressor(max_iter=8).fit),
    "scaled": (numbers, NUMBERS, make_pipeline(StandardScaler(), Ridge()).fit),
    "sparse xgboost": (numbers, NUMBERS, lambda X, y: xgb().fit(NUMBERS["csr"](X), y)),
    "wrapped xgboost": (numbers, NUMBERS, lambda X, y: xgb().fit(NUMBERS["csr"](X), y).predict),
    "lightgbm": (numbers, NUMBERS, lambda X, y: lgb().fit(X.to_numpy(), y)),
    "catboost": (numbers, NUMBERS, lambda X, y: cat().fit(X, y)),
    "encoded": (mixed, MIXED, encoded_pipeline),
    "lightgbm levels": (mixed, MIXED, lambda X, y: lgb().fit(X, y)),
    "xgboost levels": (mixed, MIXED, lambda X, y: xgb(enable_categorical=True).fit(X, y)),
    "xgboost codes": (mixed, MIXED, lambda X, y: xgb(enable_categorical=True).fit(codes_of(X), y)),
    "codes": (mixed, MIXED, lambda X, y: category_codes),
    "local time": (dated, DATED, lambda X, y: local_time),
}


def own_predictions(model, X):
    """The model's predictions for a copy of X, or None if it does not take X."""
    try:
        return np.asarray(getattr(model, "predict", model)(pickle.loads(pickle.dumps(X))), float)
    except Exception:
        return None


def contents(X):
    frame = as_pandas(X.toarray() if sparse.issparse(X) else X)
    return repr((frame.to_dict("split"), frame.dtypes.tolist(), getattr(X, "nnz", None)))


def check_pair(model, method, background, rows):
    """Whether the rows were explained, and not refused."""
    expected, before = own_predictions(model, rows), (contents(background), contents(rows))
    try:
        fitted = method(model).fit(background)
        explanation = fitted.explain(rows)
    except ValueError as error:
        assert re.search(r"Column '\w+'|Found '\w+'|'\w+' is .*, and was", str(error))
        return False
    close = partial(assert_allclose, rtol=0, atol=1e-3)
    close(explanation.predictions, expected)
    close(fitted.transform(rows), explanation.values)
    if hasattr(fitted, "predict"):
        close(fitted.predict(rows), expected)
    if isinstance(fitted, xai.SHAPExplainer):
        close(explanation.base_values + explanation.values.sum(axis=1), expected)
        close(explanation.base_values, own_predictions(model, background).mean())
    assert (contents(background), contents(rows)) == before
    return True


@pytest.mark.parametrize("name", MODELS)
def test_predictions_are_the_models_own_or_the_rows_are_refused(name):
    data, ways, train = MODELS[name]
    X, y = data()
    model, rng = train(X, y), np.random.default_rng(list(name.encode()))
    taken = [way for way in ways if own_predictions(model, ways[way](X[:30])) is not None]
    pairs = list(product([way for way in taken if way != "reordered"], taken))
    explained = []
    for turn, pair in enumerate(rng.permutation(len(pairs))[:N_PAIRS]):
        first, second = pairs[pair]
        background, rows = ways[first](X[:30]), ways[second](X[30:38])
        try:
            explained.append(check_pair(model, METHODS[turn % len(METHODS)], background, rows))
        except Exception as error:
            error.add_note(f"The background is {first!r}, and the rows are {second!r}.")
            raise
        assert explained[-1] or first != second or name.endswith("codes")
    assert any(explained)


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("histogram", "float32", "float64"),
        ("histogram", "float32 frame", "polars"),
        ("scaled", "float32 frame", "pandas"),
        ("sparse xgboost", "float64", "csr"),
        ("sparse xgboost", "csr", "float64"),
        ("wrapped xgboost", "float64", "csr"),
        ("encoded", "pandas", "nullable"),
        ("encoded", "polars", "unsigned"),
        ("encoded", "objects", "arrow"),
        ("lightgbm levels", "fewer levels", "reversed levels"),
        ("xgboost codes", "fewer levels", "pandas"),
        ("codes", "reversed levels", "fewer levels"),
        ("local time", "seconds", "pandas"),
        ("local time", "Seoul", "polars Seoul"),
        ("local time", "polars date", "naive"),
    ],
)
@pytest.mark.parametrize("method", [METHODS[0], METHODS[2]], ids=["shap", "lime"])
def test_rows_that_can_be_converted_are_explained(name, first, second, method):
    data, ways, train = MODELS[name]
    X, y = data()
    assert check_pair(train(X, y), method, ways[first](X[:30]), ways[second](X[30:38]))


@pytest.mark.parametrize("way", ["Seoul", "naive", "polars Seoul"])
def test_another_time_zone_is_refused_only_if_the_model_sees_it(way):
    X, _ = dated()
    with pytest.raises(ValueError, match="'when'"):
        xai.SHAPExplainer(local_time).fit(X).transform(DATED[way](X[:3]))
    if way != "naive":
        fitted = xai.SHAPExplainer(
            lambda X: (X["when"] > X["when"].dtype.type(2024, 1, 1, 12, tz="UTC")) * 1.0
        ).fit(X)
        assert_allclose(fitted.transform(DATED[way](X[:9])), fitted.transform(X[:9]))


@pytest.mark.parametrize("model", [Ridge(), cat(), lgb(), xgb()], ids=lambda m: type(m).__name__)
def test_the_models_column_names_count_where_fit_had_none(model):
    X, y = numbers()
    fitted = xai.SHAPExplainer(model.fit(X, y)).fit(X.to_numpy())
    assert_allclose(fitted.explain(X[:3]).predictions, model.predict(X[:3]), atol=1e-4)
    with pytest.raises(ValueError, match="Found 'other' in the place of 'count'"):
        fitted.transform(X.iloc[:3, ::-1])


def test_rows_read_by_their_codes_keep_their_own_labels():
    X, _ = mixed()
    background = MIXED["fewer levels"](X)
    conditions = xai.LIMEExplainer(category_codes).fit(background).explain(X[:9]).conditions
    assert conditions[:, 2].tolist() == [f"kind = {kind}" for kind in X["kind"][:9]]
    curves = xai.PartialDependence(category_codes).fit(background).curves("kind", X)
    assert curves.grid.tolist() == list("pqrs")
    assert_allclose(curves.average, X["size"].mean() * np.arange(4))


@pytest.mark.parametrize("contain", [np.array, pd.DataFrame, pl.DataFrame])
def test_a_model_that_takes_only_float32_gets_rounded_rows(contain):
    def model(X):
        assert np.asarray(X).dtype == np.float32
        return np.asarray(X).sum(axis=1)

    A = np.random.default_rng(0).normal(size=(20, 2))
    fitted = xai.SHAPExplainer(model).fit(contain(A.astype("f4")))
    assert_allclose(fitted.transform(contain(A)), A - A.mean(axis=0), atol=1e-5)


@pytest.mark.parametrize("way", ["pandas", "nullable", "polars", "objects"])
def test_large_identifiers_stay_apart_in_grids_and_samples(way):
    X, _ = mixed()
    ids = 2**62 + np.arange(3)  # They are all the same float64.
    X = X.assign(id=ids[IDS.searchsorted(X["id"])])
    table = MIXED[way](X)

    def model(rows):
        return np.array([ids.tolist().index(cell) for cell in as_pandas(rows).iloc[:, 1].tolist()])

    dependence = xai.PartialDependence(model).fit(table)
    assert dependence.curves(1).grid.tolist() == ids.tolist()
    assert_allclose(dependence.curves(1).average, [0, 1, 2])
    assert_allclose(dependence.curves(1, grid=ids[::-1].tolist()).average, [2, 1, 0])
    centred = model(table) - model(table).mean()
    for method in (xai.AccumulatedLocalEffects, xai.PartialDependence):
        assert_allclose(method(model).fit(table).transform(table)[:, 1], centred)
    conditions = xai.LIMEExplainer(model, n_samples=50).fit(table).explain(table[:5]).conditions
    assert_array_equal([int(text.split()[-1]) for text in conditions[:, 1]], X["id"][:5])
