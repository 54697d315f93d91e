"""SAGE against sage-importance, on 2,000 held-out rows of 19 features.

The peer runs once, with 128 background rows and 4,096 permutations, as its own stopping rule takes
minutes. Both are judged by their distance from a far longer run of ours, relative to its size. The
tests check our estimator against enumeration.
"""

from functools import partial

import numpy as np
from lightgbm import LGBMClassifier

from benchmarks.data import correlated
from benchmarks.harness import best_time, duration
from sklearn_xai import SAGEImportance

WORK = "SAGE, LightGBM, log loss, 2,000 × 19"


def run(bench):
    if not bench.wants(WORK):
        return
    (X_train, y_train), (X, y) = correlated(5000, 19), correlated(2000, 19, seed=1)
    model = LGBMClassifier(n_jobs=bench.threads, verbose=-1).fit(X_train, (y_train > 0).astype(int))
    y = (y > 0).astype(int)

    def ours(**options):
        return SAGEImportance(model, n_jobs=bench.threads, **options).fit(X, y).importances_mean_

    def theirs():
        import sage

        estimator = sage.PermutationEstimator(sage.MarginalImputer(model, X[:128]), random_state=0)
        return estimator(X, y, n_permutations=4096, detect_convergence=False, bar=False).values

    reference = ours(max_evals=20_000_000, random_state=100)

    def error(values):
        return np.linalg.norm(values - reference) / np.linalg.norm(reference)

    def measure(max_evals):
        calls = (partial(ours, max_evals=max_evals, random_state=seed) for seed in range(3))
        times, results = zip(*(best_time(call, most=1) for call in calls), strict=True)
        return np.mean(times), max(map(error, results))

    heading = "Ours: mean time, worst error of three seeds", "sage-importance: time, error"
    bench.start_table("Work", *heading, "Ratio", "Target")
    our_time, our_error = measure("auto")
    default = f"{WORK}, default", f"{duration(our_time)}, {our_error:.1%}"
    if not bench.with_peers:
        bench.row(*default, "", "", "")
        return
    their_time, values = best_time(theirs, most=1)
    peer = f"{duration(their_time)}, {error(values):.1%}"
    bench.row(*default, peer, f"{their_time / our_time:.0f}×", "")
    for max_evals in 125_000 * 2 ** np.arange(7):
        our_time, our_error = measure(int(max_evals))
        if our_error <= error(values):
            break
    agrees = our_error <= error(values) < 0.25
    bench.disagreements += not agrees
    ratio = f"{their_time / our_time:.0f}×{'' if agrees else ' (DISAGREES)'}"
    work = f"{WORK}, to the peer's error (max_evals={max_evals:,})"
    bench.row(work, f"{duration(our_time)}, {our_error:.1%}", peer, ratio, "30×")
