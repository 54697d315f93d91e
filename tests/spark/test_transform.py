"""`spark.transform` and `spark.importances`, against the same explainer on a pandas frame."""

import datetime
import os
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import sklearn_xai as xai
from sklearn_xai import SHAPExplainer, spark

pytest.importorskip("pyspark")

from pyspark.sql import functions

NUMBERS = ["age", "rooms", "size"]


@pytest.fixture(scope="module")
def forest(table):
    return RandomForestClassifier(5, max_depth=3, random_state=0).fit(table[NUMBERS], table.three)


@pytest.fixture(scope="module")
def explainer(forest, table):
    return SHAPExplainer(forest).fit(table[NUMBERS])


def values_of(explainer, frame):
    found = spark.transform(explainer, frame, keep=["id"]).toPandas().sort_values("id")
    assert list(found) == ["id", *explainer.get_feature_names_out()]
    return found.to_numpy()[:, 1:]


@pytest.mark.parametrize(
    "kind", ["SHAPExplainer", "LIMEExplainer", "PermutationImportance", "PartialDependence"]
)
def test_gives_the_local_values(kind, forest, table, to_spark):
    explainer, rows = getattr(xai, kind)(forest).fit(table[NUMBERS]), table[:30]
    explainer.set_output(transform="pandas")
    found = values_of(explainer, to_spark(rows.iloc[:, ::-1]))
    assert_allclose(found, explainer.transform(rows[NUMBERS]), atol=1e-12)


def test_empty_partitions_and_frames(explainer, table, to_spark):
    frame = to_spark(table[:2]).repartition(5)
    assert_allclose(values_of(explainer, frame), explainer.transform(table[NUMBERS][:2]))
    assert values_of(explainer, frame.where("id < 0")).shape == (0, 9)
    with pytest.raises(ValueError, match="no rows"):
        spark.importances(explainer, frame.where("id < 0"))


def test_importances(forest, table, to_spark):
    explainer = SHAPExplainer(forest, feature_groups={"the.home": ["rooms", "size"]})
    expected = np.abs(explainer.fit(table[NUMBERS]).explain(table[NUMBERS]).values).mean(
        axis=(0, 2)
    )
    found = spark.importances(explainer, to_spark(table))
    assert list(found.index) == list(explainer.feature_groups_)
    assert_allclose(found, expected)


@pytest.mark.parametrize("as_loaded", [True, False])
def test_odd_names_and_types(as_loaded, session):
    start = datetime.datetime(2020, 3, 7, 22, tzinfo=datetime.UTC)  # The clocks change that night.
    rows = [
        (
            i,
            ["x", "y", None][i % 3],
            None if i == 4 else Decimal(i) / 100,
            None if i == 5 else start + datetime.timedelta(hours=5 * i),
            None if i == 6 else datetime.date(2021, 1, 1 + i),
            None if i == 7 else i,
            [True, False, None, True][i % 4],
        )
        for i in range(12)
    ]
    schema = (
        "id long, `a.b` string, `c d` decimal(9, 2), `e``f` timestamp, G date, h long, i boolean"
    )
    frame = session.createDataFrame(rows, schema)
    X = frame.toPandas().drop(columns="id")
    if not as_loaded:
        X = X.astype({"a.b": "category", "c d": float, "G": "M8[s]", "h": "Int64", "i": "boolean"})
        X["e`f"] = pd.to_datetime([row[3] for row in rows]).tz_convert("Asia/Tokyo")
    dtypes = X.dtypes.astype(str).tolist()

    def model(X):
        assert X.dtypes.astype(str).tolist() == dtypes
        parts = [
            (X["a.b"] == "x") + 2.0 * X["a.b"].isna(),
            X["c d"],
            X["e`f"].dt.hour,
            pd.to_datetime(X["G"]).dt.day,
            X["h"],
            X["i"],
        ]
        return sum(part.astype("Float64").fillna(-3).to_numpy(float) for part in parts)

    explainer = SHAPExplainer(model).fit(X[:8])
    assert_allclose(values_of(explainer, frame), explainer.transform(X), atol=1e-12)


@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_null_is_what_the_encoder_knows(missing, to_spark):
    X = pd.DataFrame(
        {"text": pd.Series(["x", "y", missing] * 3, dtype=object), "x": np.arange(9.0)}
    )
    encoder = make_column_transformer((OneHotEncoder(), ["text"]), remainder="passthrough")
    model = make_pipeline(encoder, Ridge()).fit(X, [0, 1, 5] * 3)
    explainer = SHAPExplainer(model).fit(X[:2])
    assert_allclose(values_of(explainer, to_spark(X.assign(id=range(9)))), explainer.transform(X))


def test_types_that_spark_and_pandas_infer_differently(session):
    import pyarrow as pa

    codes, is_null = np.arange(12) % 3, np.arange(12) == 4
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(codes, "D")
    pairs = {
        "decimal": (pd.Categorical(codes / 10), [Decimal(int(code)) / 10 for code in codes]),
        "key": (pd.array(2**60 + codes), [Decimal(2**60 + int(code)) for code in codes]),
        "integer": (codes.astype(str), codes.astype(np.int32)),
        "text": (pd.Categorical(codes), codes.astype(str)),
        "date as text": (days.strftime("%Y-%m-%d").astype(object), days.date),
        "date": (pd.Categorical(days), days.date),
        "midnight": (days.date, days),
        "instant": (pd.Categorical(days.tz_localize("UTC")), days.tz_localize("UTC")),
    }
    X = pd.DataFrame({name: pd.Series(pair[0]).mask(is_null) for name, pair in pairs.items()})
    columns = {name: pa.array(pair[1], mask=is_null) for name, pair in pairs.items()}
    frame = session.createDataFrame(pa.table(columns | {"id": np.arange(12)}))
    levels = {name: X[name][:3].tolist() for name in X}

    def model(X):
        return sum(
            (code + 1.0) * X[name].isin([level]).to_numpy(float)
            for name in X
            for code, level in enumerate(levels[name])
        )

    explainer = SHAPExplainer(model).fit(X[:1])
    expected = np.where(is_null, -1, codes)[:, None].repeat(len(pairs), axis=1)
    assert_allclose(values_of(explainer, frame), expected, atol=1e-12)
    padded = SHAPExplainer(model).fit(X[:1].assign(integer="007"))
    with pytest.raises(ValueError, match=r"'integer' held text such as '007'.*Spark is int"):
        spark.transform(padded, frame)


def test_fit_reads_a_null_as_the_encoder_knows_it(to_spark):
    X = pd.DataFrame({"flag": pd.Series([True, False, np.nan] * 3, dtype=object), "x": range(9)})
    encoder = make_column_transformer((OneHotEncoder(), ["flag"]), remainder="passthrough")
    model = make_pipeline(encoder, Ridge()).fit(X, [0, 1, 5] * 3)
    explainer = SHAPExplainer(model).fit(to_spark(X))
    assert explainer.expected_value_ == pytest.approx(model.predict(X).mean())


def test_fit_gives_lightgbm_its_names_and_categories(table, to_spark):
    lightgbm = pytest.importorskip("lightgbm")
    rows = table.rename(columns={"age": "the age"})
    X = rows[["city", "the age"]].astype({"city": pd.CategoricalDtype(list("gfedcba"))})
    model = lightgbm.LGBMRegressor(n_estimators=5, n_jobs=1, verbose=-1).fit(X, rows.amount)
    explainer = SHAPExplainer(model).fit(to_spark(rows))
    found = values_of(explainer, to_spark(rows)).sum(axis=1)
    assert_allclose(explainer.expected_value_ + found, model.predict(X))


def test_workers_get_the_settings_of_scikit_learn(table, to_spark):
    X = table[NUMBERS]
    with sklearn.config_context(transform_output="pandas"):
        first = make_column_transformer(("passthrough", NUMBERS), verbose_feature_names_out=False)
        by_name = FunctionTransformer(lambda X: X.assign(age=X["age"] * X["size"]))
        model = make_pipeline(first, by_name, Ridge()).fit(X, table.amount)
        explainer = SHAPExplainer(model).fit(X[:5])
        assert_allclose(values_of(explainer, to_spark(table[:5])), explainer.transform(X[:5]))


def test_kept_columns_stay_as_they_are(explainer, table, to_spark):
    from pyspark.ml.functions import array_to_vector

    extras = {
        "a.b": functions.expr("if(id = 1, null, id + 9007199254740993)"),
        "when": functions.expr("timestamp_seconds(id)"),
        "price": functions.expr("cast(age as decimal(20, 10))"),
        "nested": functions.expr("struct(city, array(id), map('k', age))"),
        "nothing": functions.lit(None),
        "vector": array_to_vector(functions.array("age", "amount")),
    }
    frame, keep = to_spark(table[:3]).withColumns(extras), [*extras, "age"]
    found = spark.transform(explainer, frame, keep, prefix="shap_")
    assert found.columns == [*keep, *(f"shap_{name}" for name in explainer.get_feature_names_out())]
    quoted = [f"`{name}`" for name in keep]
    assert found.select(quoted).dtypes == frame.select(quoted).dtypes
    assert found.select(quoted).collect() == frame.select(quoted).collect()


def test_is_lazy_and_sets_up_once_for_each_worker(session, tmp_path):
    log = tmp_path / "log"

    class Logged:
        def __init__(self):
            self.name = "model"

        def __call__(self, X):
            with log.open("a") as file:
                print("rows", len(X), file=file)
            return X["x"].to_numpy()

        def __setstate__(self, state):
            with log.open("a") as file:
                print("loaded", os.getpid(), file=file)

    explainer = SHAPExplainer(Logged()).fit(pd.DataFrame({"x": [0.0]}))
    log.write_text("")
    tracker = session.sparkContext.statusTracker()
    n_jobs = len(tracker.getJobIdsForGroup())
    values = spark.transform(explainer, session.range(60_000, numPartitions=4).toDF("x"))
    assert len(tracker.getJobIdsForGroup()) == n_jobs and not log.read_text()
    assert values.agg(functions.sum("x")).first()[0] == sum(range(60_000))
    lines = pd.read_csv(log, sep=" ", names=["kind", "number"])
    assert lines.number[lines.kind == "loaded"].is_unique
    assert lines.number[lines.kind == "rows"].max() <= 10_100


def test_bad_arguments(explainer, forest, table, to_spark):
    frame, ridge = to_spark(table), Ridge().fit(table[NUMBERS].to_numpy(), table.amount)
    named = SHAPExplainer(Ridge()).fit(table[NUMBERS], table.amount)
    unnamed = SHAPExplainer(ridge).fit(table[NUMBERS].to_numpy())
    for arguments, error, message in [
        ((explainer, table), TypeError, "must be a pyspark"),
        ((forest, frame), TypeError, "must be a tabular explainer"),
        ((SHAPExplainer(forest), frame), NotFittedError, "not fitted"),
        ((explainer, frame.withColumnRenamed("age", "ages")), ValueError, "Did you mean 'ages'"),
        ((explainer, frame.select("*", "age")), ValueError, "several columns 'age'"),
        ((explainer, frame, ["key"]), ValueError, "no column 'key'"),
        ((explainer, frame, [frame.id]), TypeError, "column names"),
        ((named, frame, ["age"]), ValueError, "pass a prefix"),
        ((unnamed, frame), ValueError, "without column names"),
    ]:
        with pytest.raises(error, match=message):
            spark.transform(*arguments)
    with pytest.raises(TypeError, match=r"spark\.transform"):
        explainer.transform(frame)
    with pytest.raises(TypeError, match="must be fitted already"):
        SHAPExplainer(Ridge()).fit(frame, "amount")
