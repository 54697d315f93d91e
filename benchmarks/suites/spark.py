"""`spark.transform` beside the usual recipe, shap's TreeExplainer in a pandas UDF, in local mode.

Both sides read the same cached frame and end in the same aggregation. shap would take minutes, so
it explains samples of two sizes, and only the growth of its time is extrapolated.
"""

import os
import resource
import sys
from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import shap
from pyspark.sql import SparkSession, functions

from benchmarks.data import correlated
from benchmarks.harness import THREAD_VARIABLES, Peer, best_time, close, duration
from sklearn_xai import SHAPExplainer, spark

N_ROWS = 1_000_000


class TwoSizes(Peer):
    """A peer that runs on two sizes only. On a busy machine, doubling them would take minutes."""

    def time(self, budget):
        before, _ = best_time(partial(self.call, self.least), most=1)
        seconds, result = best_time(partial(self.call, 4 * self.least), most=1)
        slope = (seconds - before) / (3 * self.least)
        return before + slope * (self.size - self.least), result, True


def start_session(n_cores):
    # Each core has a Python worker of its own, so that worker gets one thread.
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "2g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    session = SparkSession.builder.master(f"local[{n_cores}]").config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("ERROR")
    return session


def mean_magnitudes(values):
    return np.array(
        values.select([functions.avg(functions.abs(c)) for c in values.columns]).first()
    )


def with_ours(frame, model, background, value_function="marginal"):
    explainer = SHAPExplainer(model, value_function=value_function).fit(background)
    return mean_magnitudes(spark.transform(explainer, frame))


def with_shap(frame, model):
    shared = frame.sparkSession.sparkContext.broadcast(shap.TreeExplainer(model))

    def explain(batches):
        for X in batches:
            yield pd.DataFrame(
                shared.value.shap_values(X, check_additivity=False), columns=X.columns
            )

    return mean_magnitudes(frame.mapInPandas(explain, frame.schema))


def peak_of_workers(frame):
    """The most resident memory, in MB, that a reused Python worker has had so far."""

    def report(batches):
        for _ in batches:
            yield pd.DataFrame({"peak": [resource.getrusage(resource.RUSAGE_SELF).ru_maxrss]})

    peak = frame.mapInPandas(report, "peak long").agg(functions.max("peak")).first()[0]
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def run(bench):
    session = start_session(bench.threads)
    X, y = correlated(20_000)
    X = pd.DataFrame(X, dtype=np.float64).add_prefix("x")
    model = lightgbm.LGBMRegressor(n_jobs=1, verbose=-1).fit(X, y)

    def cached_frame(n_rows):
        columns = [functions.randn(seed).alias(name) for seed, name in enumerate(X)]
        frame = session.range(n_rows, numPartitions=2 * bench.threads).select(columns).cache()
        frame.count()
        return frame

    frame, small = cached_frame(N_ROWS), cached_frame(100)
    with_ours(small, model, X)
    for n_rows in (N_ROWS // 10, N_ROWS):
        # Against a background shap is some ten times slower again, and would take an hour.
        if bench.wants(work := f"LightGBM, {n_rows:,} rows × 30, default background"):
            rows = frame if n_rows == N_ROWS else cached_frame(n_rows)
            seconds, _ = best_time(partial(with_ours, rows, model, X), most=1)
            peak = f"a worker's peak memory: {peak_of_workers(small):.0f} MB"
            bench.row(work, duration(seconds), peak, "", "flat memory")

    if bench.wants(work := f"LightGBM, {N_ROWS:,} rows × 30, tree_path"):
        with_shap(small, model)  # Both sides import their libraries before they are timed.
        ours = partial(with_ours, model=model, background=X, value_function="tree_path")

        def shap_on_sample(n_rows):
            sample = frame.sample(n_rows / N_ROWS, seed=0)
            return sample, with_shap(sample, model)

        our_time, *cells = bench.measure(
            partial(ours, frame),
            {"shap": TwoSizes(shap_on_sample, N_ROWS, least=7_500 * bench.threads)},
            agree=lambda _, theirs: close(ours(theirs[0]), theirs[1]),
            warm_up=partial(ours, small),
        )
        bench.row(work, duration(our_time), *cells, "10×")
    session.stop()
