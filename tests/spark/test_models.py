"""Spark ML's models, against Spark's own predictions."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

import sklearn_xai as xai
from sklearn_xai import SHAPExplainer, spark
from sklearn_xai._models.spark import frames, predictors
from sklearn_xai.exceptions import UnsupportedModelError

pytest.importorskip("pyspark")

from pyspark.ml import Pipeline, PipelineModel, classification, feature, regression

INPUTS = ["age", "city", "rooms", "ratio", "size"]
FOREST, BOOSTED = {"numTrees": 4, "maxDepth": 4, "seed": 0}, {"maxIter": 3, "maxDepth": 3}
MODELS = {
    "tree": ("DecisionTreeRegressor", "amount", {"weightCol": "weight"}),
    "tree of classes": ("DecisionTreeClassifier", "three", {"weightCol": "weight"}),
    "forest": ("RandomForestRegressor", "amount", FOREST),
    "forest of classes": ("RandomForestClassifier", "three", FOREST),
    "boosted": ("GBTRegressor", "amount", BOOSTED),
    "boosted classes": ("GBTClassifier", "binary", BOOSTED),
    "linear": ("LinearRegression", "amount", {"regParam": 0.1}),
    "logistic": ("LogisticRegression", "binary", {"maxIter": 3, "threshold": 0.7}),
    "softmax": ("LogisticRegression", "three", {"maxIter": 3}),
    "softmax of two": ("LogisticRegression", "binary", {"maxIter": 3, "family": "multinomial"}),
    "machine": ("LinearSVC", "binary", {"maxIter": 2, "threshold": 0.2}),
    "survival": ("AFTSurvivalRegression", "amount", {"maxIter": 2, "censorCol": "binary"}),
    **{
        name: ("GeneralizedLinearRegression", target, {"maxIter": 1, "regParam": 0.1, **options})
        for name, target, options in [
            ("poisson", "amount", {"family": "poisson", "offsetCol": "size"}),
            ("gamma", "amount", {"family": "gamma"}),
            ("tweedie", "amount", {"family": "tweedie", "variancePower": 1.5, "linkPower": 0.3}),
            ("probit", "binary", {"family": "binomial", "link": "probit"}),
            ("cloglog", "binary", {"family": "binomial", "link": "cloglog"}),
        ]
    },
}


@pytest.fixture(scope="module")
def frame(table, to_spark):
    return to_spark(table).coalesce(1)


@pytest.fixture(scope="module")
def stages(frame):
    """They index text and floats, one-hot encode two columns, and use one column twice."""
    steps = [
        feature.StringIndexer(inputCols=["city", "ratio"], outputCols=["c", "r"]),
        feature.OneHotEncoder(inputCols=["r", "rooms"], outputCols=["r1", "rooms1"]),
        feature.VectorAssembler(
            inputCols=["size", "c", "r1", "age", "rooms1", "rooms"], outputCol="features"
        ),
    ]
    return Pipeline(stages=steps).fit(frame)


@pytest.fixture(scope="module")
def assembled(stages, frame):
    return stages.transform(frame).cache()


@pytest.fixture(scope="module")
def trained(stages, assembled):
    models = {}

    def pipeline(name):
        if name not in models:
            kind, target, options = MODELS[name]
            kind = getattr(classification, kind, None) or getattr(regression, kind)
            model = kind(labelCol=target, **options).fit(assembled)
            if name == "forest of classes":
                model.setThresholds([1, 2, 1])
            models[name] = PipelineModel([stages, model])
        return models[name]

    return pipeline


def column(frame, name):
    return np.array([np.ravel(row[0]) for row in frame.select(name).collect()]).squeeze()


@pytest.mark.parametrize("name", MODELS)
def test_predicts_as_spark_and_adds_up(name, trained, table, frame):
    model, X = trained(name), table[INPUTS]
    explainer = SHAPExplainer(model).fit(X)
    expected = model.transform(frame)
    assert_allclose(explainer.predict(X), column(expected, "prediction"), rtol=1e-12)
    if "probability" in expected.columns:
        assert_allclose(explainer.predict_proba(X), column(expected, "probability"), atol=1e-12)

    result = explainer.explain(X[:20])
    assert result.feature_names == INPUTS
    assert explainer.algorithm_ in ("tree", "linear") or name == "gamma"
    assert_allclose(result.base_values + result.values.sum(axis=1), result.predictions, atol=1e-9)
    if name in ("boosted classes", "logistic", "softmax of two"):
        assert result.scale == "log-odds"
        chances = column(expected, "probability")[:20, 1]
        assert_allclose(1 / (1 + np.exp(-result.predictions)), chances)


@pytest.mark.parametrize("name", ["forest of classes", "boosted", "linear"])
def test_values_are_those_of_enumerating_sparks_predictions(name, trained, table, to_spark):
    model, X = trained(name), table[INPUTS]
    output = "probability" if "classes" in name else "prediction"
    masks = (np.arange(32)[:, None] >> np.arange(5)) % 2 == 1
    mixed = {
        c: X[c].iloc[np.where(masks[:, j, None], 0, [1, 2, 3]).ravel()] for j, c in enumerate(X)
    }
    mixed = pd.DataFrame({name: cells.to_numpy() for name, cells in mixed.items()})
    worth = column(model.transform(to_spark(mixed)), output).reshape(32, 3, -1).mean(axis=1)
    weights = np.array([1 / 5, 1 / 20, 1 / 30, 1 / 20, 1 / 5])
    expected = [
        sum(
            weights[masks[m].sum()] * (worth[m + 2**j] - worth[m])
            for m in np.flatnonzero(~masks[:, j])
        )
        for j in range(5)
    ]
    assert_allclose(
        SHAPExplainer(model).fit(X[1:4]).transform(X[:1])[0], np.ravel(expected), atol=1e-10
    )


@pytest.mark.parametrize("name", ["tree of classes", "forest", "boosted"])
def test_bare_trees_take_unknown_categories_and_nan_as_spark(name, trained, assembled):
    from pyspark.ml.linalg import Vectors

    model, vectors = trained(name).stages[-1], column(assembled, "features")
    assert "not in {" in model.toDebugString
    gini = xai.GiniImportance(model).fit(vectors)
    assert_allclose(gini.feature_importances_, model.featureImportances.toArray(), atol=1e-12)
    odd, rng = vectors[:150].copy(), np.random.default_rng(0)
    is_odd = rng.random(odd.shape) < 0.3
    odd[is_odd] = rng.choice([np.nan, -1, 0.5, 1.5, 7, 99], is_odd.sum())
    assert_allclose(gini.predict(odd), [model.predict(Vectors.dense(row)) for row in odd])


def test_bare_model_finds_its_vector_column(trained, assembled):
    model = trained("boosted").stages[-1]
    explainer = SHAPExplainer(model).fit(assembled)
    assert list(explainer.feature_names_in_[:2]) == ["size", "c"]
    expected = explainer.transform(column(assembled, "features"))
    assert_allclose(spark.transform(explainer, assembled).toPandas(), expected)
    unnamed = SHAPExplainer(model).fit(column(assembled, "features"))
    assert list(spark.importances(unnamed, assembled).index) == list(explainer.feature_names_in_)


def test_bare_model_reads_the_vector_and_checks_its_size(trained, assembled):
    from pyspark.errors import PySparkException

    model, vectors = trained("boosted").stages[-1], column(assembled, "features")
    explainer = SHAPExplainer(model).fit(pd.DataFrame(vectors).add_prefix("mine"))
    assert_allclose(spark.transform(explainer, assembled).toPandas(), explainer.transform(vectors))
    longer = feature.VectorAssembler(inputCols=["features", "age"], outputCol="longer")
    wrong = longer.transform(assembled).selectExpr("longer as features")
    with pytest.raises(PySparkException, match="one of another size"):
        spark.transform(explainer, wrong).collect()
    with pytest.raises(ValueError, match=r"vector\.toArray"):
        SHAPExplainer(model).fit(assembled.select("features").toPandas())


def test_a_pipeline_takes_columns_of_vectors(assembled):
    frame = assembled.select("id", "amount", "rooms1", "city", "r1", "age")
    steps = [
        feature.StringIndexer(inputCol="city", outputCol="c"),
        feature.VectorAssembler(inputCols=["r1", "age", "c", "rooms1"], outputCol="features"),
        regression.DecisionTreeRegressor(labelCol="amount"),
    ]
    model = Pipeline(stages=steps).fit(frame)
    explainer = SHAPExplainer(model).fit(frame)
    values = spark.transform(explainer, frame).toPandas()
    assert list(values) == ["rooms1_0", "rooms1_1", "rooms1_2", "city", "r1_0", "r1_1", "age"]
    expected = column(model.transform(frame), "prediction")
    assert_allclose(explainer.expected_value_ + values.sum(axis=1), expected)
    for rows in (frame, explainer.background_):
        refitted = clone(pickle.loads(pickle.dumps(explainer))).fit(rows)
        assert_allclose(refitted.transform(explainer.background_).sum(axis=0), 0, atol=1e-9)
    with pytest.raises(UnsupportedModelError, match="takes 7 features, but its stages make 6"):
        SHAPExplainer(model).fit(explainer.background_.drop(columns="r1_1"))
    with pytest.raises(ValueError, match="no column 'r1'"):
        SHAPExplainer(model).fit(frame.select("id"))


@pytest.mark.parametrize("drop_last", [True, False])
@pytest.mark.parametrize("n_levels", [5, 300])
def test_kept_nulls_and_unseen_values(drop_last, n_levels, to_spark):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a b": rng.normal(size=900), "code": np.arange(900) % n_levels})
    X["zip"], X["text"] = rng.integers(4, size=900), rng.choice(["x", "y", "z"], 900)
    y = X["a b"] + 2 * (X.code % 2) + (X.zip == 3) + (X.text == "y")
    keep = {"handleInvalid": "keep"}
    steps = [
        feature.StringIndexer(inputCols=["text", "zip"], outputCols=["t", "z"], **keep),
        feature.OneHotEncoder(
            inputCols=["code", "t"], outputCols=["c", "t1"], dropLast=drop_last, **keep
        ),
        feature.VectorAssembler(inputCols=["a b", "c", "t1", "z"], outputCol="features", **keep),
        regression.DecisionTreeRegressor(maxDepth=7),
    ]
    model = Pipeline(stages=steps).fit(to_spark(X.assign(label=y)).coalesce(1))
    new = X[:200].astype({"code": "Int64", "zip": "Int64"})
    for name, unseen in {"a b": 9.0, "code": 999, "zip": 7, "text": "new"}.items():
        new[name] = new[name].mask(rng.random(200) < 0.2, unseen).mask(rng.random(200) < 0.2)
    expected = column(model.transform(to_spark(new)), "prediction")
    explainer = SHAPExplainer(model).fit(X)
    for rows in (new, new.astype({"code": float, "zip": float, "text": "category"})):
        assert_allclose(explainer.expected_value_ + explainer.transform(rows).sum(axis=1), expected)
    assert_allclose(SHAPExplainer(model).fit(new).predict(new), expected)


def test_skipped_rows_are_left_out_as_in_spark(table, frame, to_spark):
    steps = [
        feature.StringIndexer(inputCol="city", outputCol="c", handleInvalid="skip"),
        feature.VectorAssembler(inputCols=["c", "age"], outputCol="features", handleInvalid="skip"),
        regression.LinearRegression(labelCol="amount"),
    ]
    model, rows = Pipeline(stages=steps).fit(frame), table[:10].copy()
    rows.loc[1, "city"], rows.loc[2, "city"], rows.loc[3, "age"] = "new", None, np.nan
    explainer = SHAPExplainer(model).fit(to_spark(rows))
    assert len(explainer.background_) == 7
    found = spark.transform(explainer, to_spark(rows), "id")
    assert_array_equal(column(found, "id"), column(model.transform(to_spark(rows)), "id"))
    with pytest.raises(ValueError, match=r"'city' holds 'new'.*StringIndexer.*'skip'"):
        explainer.transform(rows[["age", "city"]])


def test_columns_are_found_by_name(trained, table, frame):
    model, X = trained("forest"), table[INPUTS]
    expected = SHAPExplainer(model).fit(X).transform(X)
    assert_allclose(SHAPExplainer(model).fit(frame).transform(X), expected)
    wider = table[["id", *INPUTS[::-1]]].astype(
        {"city": "category", "rooms": "Int8", "ratio": float}
    )
    found = SHAPExplainer(model).fit(wider).transform(wider)
    assert_allclose(found[:, :0:-1], expected, atol=1e-12)
    assert not found[:, 0].any()
    with pytest.raises(ValueError, match=r"lacks the columns \['city'\]"):
        SHAPExplainer(model).fit(X.drop(columns="city"))
    with pytest.raises(ValueError, match=r"'age' holds nan.*VectorAssembler"):
        SHAPExplainer(model).fit(X).transform(X.assign(age=np.nan))


def test_fit_samples_a_large_frame(trained, frame, monkeypatch):
    monkeypatch.setattr(frames, "SAMPLED_ROWS", 50)
    ordered = frame.orderBy("age").coalesce(1)
    first, second = (SHAPExplainer(trained("linear")).fit(ordered).background_ for _ in range(2))
    assert len(first) == 50 and abs(first.age.mean()) < 0.5
    pd.testing.assert_frame_equal(first, second)
    with pytest.raises(TypeError, match="names of its columns"):
        SHAPExplainer(trained("linear")).fit(frame, np.zeros(400))


@pytest.mark.parametrize(
    "kind",
    ["LIMEExplainer", "PartialDependence", "AccumulatedLocalEffects", "PermutationImportance"],
)
def test_other_explainers_agree_with_a_black_box(kind, trained, table, frame):
    X, kind = table[INPUTS], getattr(xai, kind)
    options = (
        {} if kind is xai.PermutationImportance else {"categorical_features": ["rooms", "ratio"]}
    )
    options["max_background"] = None
    explainer = kind(trained("boosted"), **options).fit(frame, "amount")
    assert explainer.feature_importances_.argsort()[-2:].sum() == 1  # Age and city.
    if kind is not xai.LIMEExplainer:  # On trees it is exact, and on a function it samples.
        box = kind(explainer.estimator_.predict, **options).fit(X, table.amount)
        assert_allclose(explainer.transform(X[:9]), box.transform(X[:9]), atol=1e-9)


@pytest.mark.parametrize("names", [["yes", "no"], [1, 0]])
def test_an_indexed_target_is_scored_by_its_labels(names, table, to_spark):
    rows = table.assign(target=np.where(table.age > -0.5, *names))
    steps = [
        feature.StringIndexer(inputCol="target", outputCol="label"),
        feature.VectorAssembler(inputCols=["age", "size"], outputCol="features"),
        classification.LogisticRegression(maxIter=2),
    ]
    model = Pipeline(stages=steps).fit(to_spark(rows).coalesce(1))
    X, expected = rows[["age", "size"]], model.transform(to_spark(rows))
    assert model.stages[0].labels[0] == str(names[0])
    importance = xai.PermutationImportance(model, scoring=["accuracy", "roc_auc"]).fit(
        X, rows.target
    )
    scores = importance.baseline_score_
    indices, chances = column(expected, "label"), column(expected, "probability")[:, 1]
    assert scores["accuracy"] == accuracy_score(indices, column(expected, "prediction"))
    assert scores["roc_auc"] == pytest.approx(roc_auc_score(indices, chances))
    sage = xai.SAGEImportance(model).fit(X, rows.target)
    assert sage.loss_ == pytest.approx(log_loss(indices, chances), rel=1e-6)
    with pytest.raises(ValueError, match="y has the label 'other'"):
        xai.PermutationImportance(model).fit(X, ["other"] * len(X))


def test_a_fitted_explainer_needs_no_jvm(trained, table, tmp_path, monkeypatch):
    from pyspark import SparkContext

    X = table[INPUTS]
    explainer = SHAPExplainer(trained("boosted classes")).fit(X)
    for name in ("_active_spark_context", "_jvm"):
        monkeypatch.setattr(SparkContext, name, None)
    expected = explainer.explain(X).values
    assert_allclose(copy.deepcopy(explainer).transform(X), expected)
    assert_allclose(clone(pickle.loads(pickle.dumps(explainer))).fit(X).transform(X), expected)
    content = pickle.dumps((explainer, X, expected))
    assert b"pyspark" not in content and b"sklearn_xai._" not in content
    script = """
import pickle, sys
explainer, X, expected = pickle.load(sys.stdin.buffer)
assert abs(explainer.transform(X) - expected).max() < 1e-12 and "pyspark" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], input=content, check=True)


def test_is_shown_after_spark_has_stopped(trained, assembled, monkeypatch):
    from pyspark import SparkContext
    from sklearn.utils import estimator_html_repr

    model = trained("boosted").stages[-1]
    explainer = SHAPExplainer(model).fit(assembled)
    assert explainer.get_params()["estimator"] is model
    monkeypatch.setattr(SparkContext, "_active_spark_context", None)
    assert repr(explainer) == "SHAPExplainer(estimator=SparkModel())"
    assert "GBTRegressionModel" in estimator_html_repr(explainer)


def test_parameters_are_read_in_each_fit(trained, table):
    stages, model = trained("logistic").stages
    model, X = model.copy(), table[INPUTS]
    before = SHAPExplainer(PipelineModel([stages, model])).fit(X)
    model.setThreshold(1.0)
    assert before.predict(X).any()
    assert not SHAPExplainer(PipelineModel([stages, model])).fit(X).predict(X).any()


def test_a_wrong_copy_is_refused(trained, table, monkeypatch):
    model = trained("linear")
    SHAPExplainer(model).fit(table[INPUTS])
    monkeypatch.setitem(predictors._learnt[model.stages[-1]], "intercept", np.zeros(1))
    with pytest.raises(UnsupportedModelError, match="does not predict as Spark"):
        SHAPExplainer(model).fit(table[INPUTS])


def test_other_stages_are_refused(trained, stages, table):
    class Doubled(feature.VectorAssembler):
        pass

    last = trained("linear").stages[-1]
    vectors = feature.VectorAssembler(inputCols=["age", "city"], outputCol="features")
    for model, message in [
        (PipelineModel([stages, feature.Normalizer(), last]), "stage Normalizer cannot be read"),
        (PipelineModel([Doubled(), last]), "stage Doubled cannot be read"),
        (PipelineModel([vectors, last]), "columns of vectors"),
        (stages, "VectorAssembler cannot be read as a model"),
        (regression.LinearRegression(), "not fitted"),
    ]:
        with pytest.raises(UnsupportedModelError, match=message):
            SHAPExplainer(model).fit(table[INPUTS])


def test_a_search_with_dots_in_its_names(table, to_spark):
    from pyspark.ml.tuning import CrossValidatorModel

    X = table[["age", "city"]].set_axis(["the.age", "the city"], axis=1)
    frame = to_spark(X.assign(label=table.binary)).coalesce(1)
    steps = [
        feature.StringIndexer(inputCol="the city", outputCol="c"),
        feature.VectorAssembler(inputCols=["c", "`the.age`"], outputCol="features"),
        classification.DecisionTreeClassifier(maxDepth=3),
        feature.IndexToString(inputCol="prediction", outputCol="name", labels=["no", "yes"]),
    ]
    model = CrossValidatorModel(Pipeline(stages=steps).fit(frame))
    explainer = SHAPExplainer(model).fit(frame)
    values = spark.transform(explainer, frame).toPandas()
    assert list(values) == list(X)
    expected = column(model.transform(frame), "probability")[:, 1]
    assert_allclose(explainer.expected_value_ + values.sum(axis=1), expected, atol=1e-12)


def test_reports_take_spark_models(trained, table):
    X, model = table[INPUTS], trained("boosted classes")
    assert xai.SAGEImportance(model).fit(X, table.binary).feature_importances_.argmax() in (0, 1)
    found = xai.compare_importances(model, X, table.binary)
    assert set(found.index) == set(INPUTS)
