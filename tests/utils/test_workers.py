"""Threads and processes on one machine. Work is counted in the calls of the model."""

import _thread
import os
import signal
import threading
import time
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from joblib.parallel import ThreadingBackend
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, RegressorMixin
from threadpoolctl import threadpool_info, threadpool_limits

from sklearn_xai import (
    AccumulatedLocalEffects,
    PartialDependence,
    PermutationImportance,
    SHAPExplainer,
)
from sklearn_xai._models.response import predict_in_batches
from sklearn_xai._utils import jobs
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.pace import HEAD_START, Pace
from tests.support.witness import Witness

X = np.random.default_rng(0).normal(size=(200_000, 4))
y = X[:, 0]


@pytest.fixture
def threads_at_once(monkeypatch):
    """Without this, the calling thread would do such short work by itself."""
    monkeypatch.setattr(jobs, "Pace", lambda: Mock(wants_threads=True, is_new=False))


class Interrupter(RegressorMixin, BaseEstimator):
    """Presses Ctrl-C at its `at`-th call. Other threads then wait until it has been caught."""

    def __init__(self, at):
        self.at = at

    def fit(self, X, y):
        self.sizes_, self.threads_, self.caught_ = [], set(), threading.Event()
        self.press_ = threading.Lock()
        return self

    def predict(self, X):
        self.sizes_.append(len(X))
        self.threads_.add(threading.current_thread())
        is_main = threading.current_thread() is threading.main_thread()
        if len(self.sizes_) >= self.at:
            if self.press_.acquire(blocking=False):
                _thread.interrupt_main()
            if not is_main:
                self.caught_.wait(60)
        return X[:, 0] * X[:, 1]


WORK = {
    "shap": lambda model, n: SHAPExplainer(model, n_jobs=n).fit(X[:100]).transform(X),
    "shuffle": lambda model, n: PermutationImportance(model, n_jobs=n).fit(X, y),
    "dependence": lambda model, n: PartialDependence(model, n_jobs=n).fit(X[:200]).transform(X),
}


@pytest.fixture
def ctrl_c():
    """A shell's background jobs start with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("work", WORK)
def test_ctrl_c_ends_the_work_after_the_current_batch(ctrl_c, threads_at_once, work, n_jobs):
    model = Interrupter(at=150).fit(X, y)
    with pytest.raises(KeyboardInterrupt):
        WORK[work](model, n_jobs)
    model.caught_.set()
    for thread in model.threads_ - {threading.main_thread()}:
        thread.join(60)
    assert len(model.sizes_) <= model.at + n_jobs
    assert max(model.sizes_) <= 2**15


def test_a_long_table_is_predicted_in_batches():
    model = Interrupter(at=np.inf).fit(X, y)
    explanation = AccumulatedLocalEffects(model).fit(X).explain(X)
    assert_allclose(explanation.predictions, X[:, 0] * X[:, 1])
    assert max(model.sizes_) <= 2**15


def test_joblibs_processes_unpickle_the_model_once(tmp_path):
    model = Witness(tmp_path).fit(X, y)
    explainer = SHAPExplainer(model).fit(X[:100])
    expected = explainer.transform(X[:400])
    with parallel_config(backend="loky", n_jobs=2):
        assert_allclose(explainer.transform(X[:400]), expected)
    assert set(model.others("unpickle").values()) == {1}


@pytest.mark.parametrize(
    "contain",
    [
        lambda rows: rows.reshape(-1, 2, 2, 1),
        lambda rows: pd.DataFrame(rows, index=np.arange(len(rows))[::-1] // 2),
        lambda rows: pytest.importorskip("polars").DataFrame(rows),
        sparse.csr_array,
    ],
    ids=["images", "pandas", "polars", "sparse"],
)
def test_batches_keep_the_container_and_the_order(contain):
    rows = contain(X)

    def first_cell(batch):
        assert type(batch) is type(rows)
        cells = batch.toarray() if sparse.issparse(batch) else np.asarray(batch)
        return cells.reshape(len(cells), -1)[:, 0]

    assert_allclose(predict_in_batches(first_cell, rows), X[:, 0])


def test_threads_keep_the_order_and_the_callers_configuration(threads_at_once):
    def look(item):
        return item, get_config()["working_memory"], threading.current_thread()

    with config_context(working_memory=7):
        items, settings, threads = zip(*Workers(2).map(look, range(20), 20, label=""), strict=True)
    assert items == tuple(range(20))
    assert set(settings) == {7}
    assert threading.main_thread() not in threads


def test_short_work_stays_in_the_calling_thread(monkeypatch):
    monkeypatch.setattr(jobs, "HEAD_START", 60)
    monkeypatch.setattr("sklearn_xai._utils.pace.HEAD_START", 60)
    found = Workers(2).map(lambda item: (item, threading.current_thread()), range(9), 9, label="")
    assert list(found) == [(item, threading.main_thread()) for item in range(9)]


@pytest.mark.parametrize("trains_model", [True, False])
def test_threads_join_a_long_first_task(monkeypatch, trains_model):
    monkeypatch.setattr(jobs, "cpu_count", lambda: 4)
    both = threading.Barrier(2)

    def meet(item):
        limit = max(limits_here().values())
        both.wait(60)
        return item, limit

    with threadpool_limits(4):
        before = limits_here()
        options = {"label": "", "calls_model": True, "trains_model": trains_model}
        items, limits = zip(*Workers(2).map(meet, range(6), 6, **options), strict=True)
        assert limits_here() == before
    assert items == tuple(range(6))
    assert limits[:2] == ((2, 2) if trains_model else (4, 4))
    assert set(limits[2:]) == {2}


def test_work_that_threads_slow_down_returns_to_the_calling_thread():
    def work(item):
        is_alone = threading.current_thread() is threading.main_thread()
        time.sleep(0.002 if is_alone else 0.05)
        return item, is_alone

    items, were_alone = zip(*Workers(2).map(work, range(100), 100, label=""), strict=True)
    assert items == tuple(range(100))
    assert 0 < were_alone.count(False) < 20


@pytest.mark.parametrize(
    ("seconds", "cpu_seconds", "stay"), [(0.5, 1, True), (2, 2, False), (2, 4, True)]
)
def test_threads_stay_unless_they_are_slower_and_wait(seconds, cpu_seconds, stay):
    pace = Pace()
    pace.record_alone(HEAD_START)
    assert pace.wants_threads
    for _ in range(4):
        pace.record_together(seconds * HEAD_START, cpu_seconds * HEAD_START, n_threads=2)
    assert pace.wants_threads == stay


def test_threads_take_whole_features_where_each_has_few_rows(threads_at_once):
    model = Interrupter(at=np.inf).fit(X, y)
    found = PartialDependence(model, n_jobs=2).fit(X[:20]).transform(X[:20])
    assert model.threads_ > {threading.main_thread()}
    assert_allclose(found, PartialDependence(model).fit(X[:20]).transform(X[:20]))


def limits_here(item=None):
    return {info["filepath"]: info["num_threads"] for info in threadpool_info()}


def place_of_work(item):
    sum(range(200_000))  # This holds the GIL.
    return os.getpid(), threading.current_thread() is threading.main_thread()


@pytest.mark.parametrize(
    ("config", "on_threads"),
    [
        ({}, True),
        ({"prefer": "threads"}, True),
        ({"require": "sharedmem"}, True),
        ({"backend": "loky", "require": "sharedmem"}, True),
        ({"backend": "threading", "prefer": "processes"}, True),
        ({"prefer": "processes"}, False),
        ({"backend": "loky"}, False),
    ],
    ids=str,
)
def test_only_the_users_configuration_chooses_processes(threads_at_once, config, on_threads):
    with parallel_config(**config):
        places = set(Workers(2).map(place_of_work, range(8), 8, label="", calls_model=True))
    if on_threads:
        assert places == {(os.getpid(), False)}
    else:
        assert os.getpid() not in {pid for pid, _ in places}


@pytest.mark.parametrize("calls_model", [True, False])
def test_threads_never_raise_the_users_thread_limit(threads_at_once, monkeypatch, calls_model):
    monkeypatch.setattr(jobs, "cpu_count", lambda: 16)
    with threadpool_limits(1):
        for seen in Workers(2).map(limits_here, range(4), 4, label="", calls_model=calls_model):
            assert set(seen.values()) == {1}


def test_processes_never_raise_the_users_thread_limit(monkeypatch):
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(variable, "2")  # joblib hands these on to its processes.
    with threadpool_limits(1), parallel_config(backend="loky"):
        for seen in Workers(2).map(limits_here, range(4), 4, label="", calls_model=True):
            assert {seen[library] for library in seen.keys() & limits_here().keys()} == {1}


def test_calls_that_overlap_share_the_cores_and_restore_the_limits(threads_at_once, monkeypatch):
    monkeypatch.setattr(jobs, "cpu_count", lambda: 4)
    with threadpool_limits(4):
        before = limits_here()
        first, second = (
            Workers(2).map(limits_here, range(12), 12, label="", calls_model=True) for _ in range(2)
        )
        for pair in zip(first, second, strict=True):
            assert [max(seen.values()) for seen in pair] == [2, 2]
        assert limits_here() == before


def test_a_backend_of_the_users_own_runs_the_tasks():
    class Counting(ThreadingBackend):
        def configure(self, *args, **kwargs):
            started.append(self)
            return super().configure(*args, **kwargs)

    started = []
    with parallel_config(backend=Counting()):
        assert list(Workers(2).map(abs, [-1, -2, 3], 3, label="")) == [1, 2, 3]
    assert len(started) == 1
