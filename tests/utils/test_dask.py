"""The same results on a cluster of two worker processes."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from sklearn_xai import (
    AccumulatedLocalEffects,
    BorutaSelector,
    GiniImportance,
    LIMEExplainer,
    ModelComparison,
    PartialDependence,
    PermutationImportance,
    SHAPExplainer,
    SHAPSelector,
)
from sklearn_xai._utils.jobs import Workers
from tests.support.witness import Witness

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")

X = np.random.default_rng(0).normal(size=(80, 4))
y = X[:, 0] * X[:, 1] + 3 * X[:, 2]
TREE = DecisionTreeRegressor(max_depth=4, random_state=0)
FOR_ANY_MODEL = [
    SHAPExplainer,
    LIMEExplainer,
    PermutationImportance,
    PartialDependence,
    AccumulatedLocalEffects,
]


@pytest.fixture(scope="module")
def client():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",  # Even without a dashboard, this port serves metrics.
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def on_workers(client, work):
    """What `work` gives under the Dask backend, which must have been given tasks."""

    def count():
        totals = client.run(lambda dask_worker: dask_worker.state.executed_count)
        return sum(totals.values())

    before = count()
    with parallel_config(backend="dask"):
        result = work()
    assert count() > before
    return result


@pytest.mark.parametrize("kind", [*FOR_ANY_MODEL, GiniImportance])
def test_a_tree_is_explained_as_in_one_process(client, kind):
    explainer = kind(clone(TREE).fit(X, y))
    expected = explainer.fit(X, y).transform(X)
    assert_allclose(on_workers(client, lambda: explainer.fit_transform(X, y)), expected, atol=1e-12)


@pytest.mark.parametrize("kind", FOR_ANY_MODEL)
def test_each_worker_calls_the_model_and_unpickles_it_once(client, kind, tmp_path):
    model = Witness(tmp_path).fit(X, y)
    expected = kind(model).fit(X).transform(X)
    assert_allclose(on_workers(client, lambda: kind(model).fit(X).transform(X)), expected, 0, 1e-12)
    pids = client.run(os.getpid).values()
    assert set(model.others("predict")) == set(pids)
    n_calls = 2 if kind is LIMEExplainer else 1  # LIME's fit has work for the model too.
    assert model.others("unpickle") == dict.fromkeys(pids, n_calls)


@pytest.mark.parametrize("n_rows", [1, 8])
def test_later_calls_find_the_model_on_the_workers(client, tmp_path, n_rows):
    model = Witness(tmp_path).fit(X, y)
    explainer = SHAPExplainer(model).fit(X)
    expected = explainer.transform(X[:n_rows])
    for _ in range(3):
        assert_allclose(on_workers(client, lambda: explainer.transform(X[:n_rows])), expected)
    assert n_rows == 1 or set(model.others("unpickle").values()) == {1}


def test_a_changed_model_is_sent_anew(client, tmp_path):
    model = Witness(tmp_path)
    for target in (y, y + 5):
        explainer = SHAPExplainer(model.fit(X, target)).fit(X)
        explanation = on_workers(client, lambda e=explainer: e.explain(X[:4]))
        assert_allclose(explanation.predictions, model.predict(X[:4]))


@pytest.mark.parametrize(
    "compute",
    [
        lambda: PermutationImportance(TREE).fit(X, y).importances_,
        lambda: PartialDependence(TREE).fit(X, y).interaction_strength().sort_index(),
        lambda: PartialDependence(TREE).fit(X, y).curves(0).individual,
        lambda: SHAPExplainer(TREE, cv=2).fit_transform(X, y),
        lambda: SHAPSelector(TREE).fit(X, y).feature_importances_,
        lambda: SHAPSelector(TREE, cv=2).fit(X, y).importances_,
        lambda: BorutaSelector(TREE, max_iter=5, keep_tentative=True).fit(X, y).importance_history_,
        lambda: ModelComparison({"tree": TREE, "ridge": Ridge()}, cv=2).fit(X, y).importances_,
        lambda: cross_val_score(make_pipeline(SHAPExplainer(TREE), Ridge()), X, y, cv=2),
    ],
)
def test_folds_and_rounds_give_the_serial_result(client, compute):
    assert_allclose(on_workers(client, compute), compute(), atol=1e-12)


@pytest.mark.filterwarnings("error:Sending large graph")
def test_large_models_and_items_are_sent_without_a_warning(client):
    shared, item = np.random.default_rng(0).random((2, 2_200_000))
    results = on_workers(client, lambda: list(Workers().map(shared.dot, [item], 1, label="")))
    assert_allclose(results, [shared @ item])


def test_a_workers_error_reaches_the_caller(client):
    def model(rows):
        if (rows > 100).any():
            raise ValueError("out of range")
        return rows[:, 0]

    explainer = SHAPExplainer(model).fit(X)
    with parallel_config(backend="dask"), pytest.raises(ValueError, match="out of range"):
        explainer.transform(X + 1000)


def test_a_fitted_explainer_maps_over_a_dask_frame_into_parquet(client, tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame(X, columns=list("abcd")).assign(town=np.where(y > 0, "Ulm", "Bern"))
    frame = frame.rename_axis("row")
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    explainer = SHAPExplainer(make_pipeline(encoder, TREE)).fit(frame, y)
    explainer.set_output(transform="pandas")
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=20, index=True)

    rows = dd.read_parquet(tmp_path / "rows.parquet", split_row_groups=True)
    shared, meta = dask.delayed(explainer), explainer.transform(frame[:0])
    values = rows.map_partitions(lambda part, e: e.transform(part), shared, meta=meta)
    values.to_parquet(tmp_path / "values")

    assert len(list((tmp_path / "values").iterdir())) == 4
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "values"), explainer.transform(frame))


def test_the_result_survives_a_worker_that_stops_midway(client, tmp_path):
    """The worker that stops is the first, which is given the model. This test must come last."""
    model = Witness(tmp_path).fit(X, y)
    explainer = SHAPExplainer(model).fit(X)
    expected = explainer.transform(X)
    address = next(iter(client.nthreads()))
    pid = client.run(os.getpid)[address]
    (tmp_path / f"hold-{pid}").touch()

    def stop_once_busy():
        for _ in range(3000):
            if pid in model.others("predict"):
                break
            time.sleep(0.01)
        client.run(os._exit, 1, workers=[address], on_error="ignore")

    with ThreadPoolExecutor(1) as pool, parallel_config(backend="dask"):
        pool.submit(stop_once_busy)
        values = explainer.transform(X)
    assert pid in model.others("predict") and address not in client.nthreads()
    assert_array_equal(values, expected)
