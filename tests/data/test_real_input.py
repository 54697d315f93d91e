"""Real tables, loaded as users load them, give the clean table's result and stay as they were."""

from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import sklearn_xai as xai
from tests.support import datasets
from tests.support.versions import need_scikit_learn

pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")

EXPLAINERS = {
    "shap": xai.SHAPExplainer,
    "lime": partial(xai.LIMEExplainer, n_samples=200),
    "permutation": partial(xai.PermutationImportance, n_repeats=1, cv=None),
    "gini": xai.GiniImportance,
    "dependence": xai.PartialDependence,
    "effects": xai.AccumulatedLocalEffects,
}
SELECTORS = {
    "shap_selector": partial(xai.SHAPSelector, max_features=2),
    "boruta": partial(xai.BorutaSelector, max_iter=2),
}
METHODS = EXPLAINERS | SELECTORS
COLUMNS = {  # Three of numbers, and then two of text.
    "seoul": ["Hour", "Temperature(°C)", "Humidity(%)", "Seasons", "Holiday"],
    "adult": ["age", "education-num", "hours-per-week", "occupation", "sex"],
    "housing": ["latitude", "total_bedrooms", "median_income", "ocean_proximity"],
}
NUMBERS = [0, 1, 2]


@cache
def clean(name):
    X, y = getattr(datasets, name)()
    X, y = X[COLUMNS[name]], (y == ">50K") if name == "adult" else y
    rows = np.random.default_rng(0).permutation(len(X))[:60]
    rows[:3] = np.argsort(X.notna().all(axis=1).to_numpy()[::50], kind="stable")[:3] * 50
    X = X.iloc[rows].reset_index(drop=True)
    return with_text_as(object, X), y.to_numpy(dtype=float)[rows]


def with_text_as(dtype, X):
    return X.astype(dict.fromkeys(X.columns[3:], dtype))


def to_polars(X, text=None):
    frame = pl.from_pandas(X)
    return frame.with_columns(pl.col(name).cast(text(X[name])) for name in X.columns[3:] if text)


def reversed_levels(X):
    levels = {c: pd.CategoricalDtype(sorted(X[c].dropna().unique())[::-1]) for c in X.columns[3:]}
    return X.astype(levels)


def read_only(array):
    array.flags.writeable = False
    return array


FRAMES = {
    "inferred": lambda X: with_text_as(object, X).infer_objects(),
    "string": partial(with_text_as, "string"),
    "category": partial(with_text_as, "category"),
    "reversed levels": reversed_levels,
    "all objects": lambda X: X.astype(object),
    "nullable": lambda X: X.convert_dtypes(),
    "arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "polars": to_polars,
    "polars categorical": partial(to_polars, text=lambda _: pl.Categorical),
    "polars enum": partial(to_polars, text=lambda column: pl.Enum(column.dropna().unique())),
    "pyarrow": lambda X: pa.Table.from_pandas(X, preserve_index=False),
    "shuffled index": lambda X: X.set_axis(np.random.default_rng(0).permutation(len(X))),
    "duplicated index": lambda X: X.set_axis(["same"] * len(X)),
    "object array": lambda X: read_only(X.to_numpy()),
}
RENAMED = {
    "integer names": lambda X: X.set_axis(range(X.shape[1])[::-1], axis=1),
    "non-ASCII names": lambda X: X.add_prefix("温度 $"),
    "tuple names": lambda X: pd.concat({"group": X}, axis=1),
}
ARRAYS = {
    "read-only": lambda A: read_only(A.copy()),
    "fortran": np.asfortranarray,
    "strided": lambda A: np.repeat(A[::-1], 2, axis=1)[::-1, ::2],
    "float32": lambda A: A.astype(np.float32),
    "float16": lambda A: A.astype(np.float16),
    "uint8": lambda A: A.astype(np.uint8),
    "big-endian": lambda A: A.astype(">f8"),
    "list": lambda A: A.tolist(),
}


def forest():
    return RandomForestRegressor(2, max_depth=4, random_state=0)


def pipeline(X):
    text = list(range(3, X.shape[1]))
    encoders = (SimpleImputer(), NUMBERS), (OneHotEncoder(handle_unknown="ignore"), text)
    return make_pipeline(make_column_transformer(*encoders, sparse_threshold=0), forest())


def by_hand(X):
    """A model that reads any container and dtype."""
    rows = X.to_pandas() if hasattr(X, "to_pandas") else pd.DataFrame(X)
    first, second, third = (rows.iloc[:, j].to_numpy(float, na_value=np.nan) for j in NUMBERS)
    lengths = [len(cell) if isinstance(cell, str) else -5 for cell in rows.iloc[:, 3].tolist()]
    return first * lengths + np.nan_to_num(second) * third


def contents(*parts):
    frames = (pd.DataFrame(p.to_pandas() if hasattr(p, "to_pandas") else p) for p in parts)
    return [repr((frame.to_dict("split"), frame.dtypes.tolist())) for frame in frames]


def results(method, model, background, y, rows):
    """What a method gives, as one vector, after checking that it changed none of its input."""
    before = contents(background, y, rows)
    fitted = METHODS[method](model).fit(background, y)
    if method == "boruta":
        found = [fitted.importance_history_, fitted.support_]
    elif method == "shap_selector":
        found = [fitted.feature_importances_, fitted.transform(rows).shape]
    else:
        explanation = fitted.explain(rows)
        found = [explanation.values, explanation.top_features(1)["attribution_1"]]
        found += [fitted.feature_importances_] if method == "permutation" else []
    assert contents(background, y, rows) == before
    return np.concatenate([np.asarray(part, dtype=float).ravel() for part in found])


def assert_same(found, expected, tolerance=1e-9):
    assert np.nanmax(np.abs(expected)) > 0
    assert_allclose(found, expected, rtol=0, atol=tolerance * np.nanmax(np.abs(expected)))


@cache
def reference(method, name, is_function):
    X, y = clean(name)
    model = by_hand if is_function else pipeline(X)
    return results(method, model, X, y, X[:4])


@pytest.mark.parametrize("way", FRAMES | RENAMED)
@pytest.mark.parametrize("method", METHODS)
def test_a_model_trained_on_the_loaded_table(method, way):
    if way == "pyarrow":
        need_scikit_learn("1.7", "A ColumnTransformer on a pyarrow table")
    name = "housing" if way.startswith("polars") else "seoul"
    X, y = clean(name)
    loaded = (FRAMES | RENAMED)[way](X)
    found = results(method, pipeline(X), loaded, y, loaded[:4])
    assert_same(found, reference(method, name, False))


def test_a_long_pyarrow_table_is_predicted_and_selected_from():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40_000, 3)), columns=list("abc"))
    table, y = pa.table(X), X["b"].to_numpy()
    explanation = xai.AccumulatedLocalEffects(lambda rows: rows["b"].to_numpy()).fit(table)
    assert_allclose(explanation.explain(table).predictions, y)
    selector = xai.SHAPSelector(Ridge(), fdr=None).fit(table[:200], y[:200])
    assert selector.transform(table).equals(table.select(["b"]))


@pytest.mark.parametrize("way", FRAMES)
@pytest.mark.parametrize("method", ["shap", "lime", "dependence", "effects"])
def test_missing_text_in_the_background_and_in_the_rows(method, way):
    X, y = clean("adult")
    loaded, expected = FRAMES[way](X), reference(method, "adult", True)
    assert_same(results(method, by_hand, loaded, y, X[:4]), expected)
    assert_same(results(method, by_hand, X, y, loaded[:4]), expected)


@pytest.mark.parametrize("way", ARRAYS)
@pytest.mark.parametrize("method", METHODS)
def test_arrays_of_any_layout_and_width(method, way):
    X, y = clean("adult")
    A, y = np.ascontiguousarray(X.iloc[:, NUMBERS], dtype=float), read_only(y.copy())
    loaded = ARRAYS[way](A)
    assert_same(
        results(method, forest(), loaded, y, loaded[:4]), results(method, forest(), A, y, A[:4])
    )


@pytest.mark.parametrize("method", METHODS)
def test_duplicate_names_and_zero_rows_are_refused_in_fit(method):
    X, y = clean("seoul")
    with pytest.raises(ValueError, match=r"duplicate column names: \['a'\]"):
        METHODS[method](pipeline(X)).fit(X.set_axis(list("aabcd"), axis=1), y)
    with pytest.raises(ValueError, match="at least one row"):
        METHODS[method](pipeline(X)).fit(X[:0], y[:0])


@pytest.mark.parametrize("way", ["category", "arrow", "polars enum", "object array"])
@pytest.mark.parametrize("method", EXPLAINERS)
def test_unseen_categories_and_zero_rows(method, way):
    X, y = clean("seoul")
    rows = X[:3].assign(Seasons=pd.Series(["Monsoon", "Winter", "Dry"], dtype=object))
    plain = EXPLAINERS[method](pipeline(X)).fit(X, y)
    fitted = EXPLAINERS[method](pipeline(X)).fit(FRAMES[way](X), y)
    assert_allclose(fitted.explain(rows).predictions, plain.estimator_.predict(rows))
    assert_same(fitted.transform(FRAMES[way](rows)), plain.transform(rows))
    assert fitted.explain(X[:0]).to_frame().shape == (0, 5)


@pytest.mark.parametrize("way", ["naive", "zoned", "duration", "polars"])
@pytest.mark.parametrize("method", sorted(EXPLAINERS.keys() - {"gini"}))
def test_dates_reach_the_model_as_dates(method, way):
    X, y = clean("seoul")
    days = (X["Humidity(%)"] // 20).where(X.index != 1)
    dates = pd.Timestamp("2018-01-01") + pd.to_timedelta(days, "D")
    dates = {"zoned": dates.dt.tz_localize("Asia/Seoul"), "duration": dates - dates.min()}.get(
        way, dates
    )
    dated = pd.DataFrame({"hour": X["Hour"], "day": dates})
    dated = pl.from_pandas(dated) if way == "polars" else dated

    def model(rows):
        assert rows["day"].dtype == dated["day"].dtype
        rows = rows.to_pandas() if way == "polars" else rows
        return rows["hour"] * (rows["day"] - dates.min()).dt.days.fillna(-1)

    def twin(rows):
        return rows["hour"] * (rows["day"].astype(float) - days.min()).fillna(-1)

    # LIME takes dates as levels, and the curves take them as numbers.
    plain = pd.DataFrame(
        {"hour": X["Hour"], "day": days.astype("category") if method == "lime" else days}
    )
    found = EXPLAINERS[method](model).fit(dated, y).transform(dated[:4])
    assert_same(found, EXPLAINERS[method](twin).fit(plain, y).transform(plain[:4]))


@pytest.mark.parametrize("method", EXPLAINERS)
def test_infinities_are_the_models_to_take_or_refuse(method):
    lightgbm = pytest.importorskip("lightgbm")
    X, y = clean("seoul")
    A = X.iloc[:, NUMBERS].to_numpy(dtype=float)
    model = lightgbm.LGBMRegressor(n_estimators=3, min_child_samples=5, verbose=-1).fit(A, y)
    rows, large = A[:2].copy(), A[:2].copy()
    rows[:, 1], large[:, 1] = [np.inf, -np.inf], [1e30, -1e30]
    fitted = EXPLAINERS[method](model).fit(A, y)
    assert_same(fitted.transform(rows), fitted.transform(large))
    found = EXPLAINERS[method](model).fit(np.vstack([A, rows]), [*y, 0, 0]).transform(A[:4])
    assert np.isfinite(found).all()
    with pytest.raises(ValueError, match="infinity"):
        EXPLAINERS[method](forest()).fit(A, y).explain(rows)


@pytest.mark.parametrize("contain", [np.array, pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("cells", [["1", "?"], pd.to_datetime(["2020", "2021"])])
def test_a_column_that_no_longer_holds_numbers_is_named(contain, cells):
    X, y = clean("adult")
    X = X.iloc[:, NUMBERS]
    explainer = xai.SHAPExplainer(Ridge()).fit(contain(X), y)
    with pytest.raises(ValueError, match="'age' held numbers in fit"):
        explainer.transform(X[:2].assign(age=cells))


@pytest.mark.filterwarnings("ignore:pandas.DataFrame with sparse")
def test_sparse_columns_in_a_frame():
    X, y = clean("seoul")
    X = X.iloc[:, NUMBERS].astype(float)
    model = Ridge().fit(X, y)
    found = xai.SHAPExplainer(model).fit(X.astype(pd.SparseDtype(float, 0))).transform(X[:2])
    assert_same(found, xai.SHAPExplainer(model).fit(X).transform(X[:2]))


@pytest.mark.parametrize("last", [Ridge(), KNeighborsRegressor()], ids=["linear", "neighbors"])
@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"gini"}))
def test_steps_that_work_in_place_reach_no_input(method, last):
    X, y = clean("seoul")
    A = X.iloc[:, NUMBERS].to_numpy(dtype=float, copy=True)
    found, expected = (
        results(method, make_pipeline(StandardScaler(copy=copy), last), A, y, A[:4])
        for copy in (False, True)
    )
    assert_same(found, expected)
