"""SHAP of everyday models on Adult and housing: 500 rows with `fit`, at the default settings.

Each work's name starts with its section, so `-k` selects among "exact", "link", "black box" and
"background". `--no-peers` leaves out the comparison at equal error.

Errors are relative, in the Euclidean norm, against the values for all rows given to `fit`. For
sampled models those come from `reference_values`, which shares no code with the package.
"""

from functools import cache, partial

import lightshap
import numpy as np
import pandas as pd
import shap
from shapiq import approximator

from benchmarks import everyday_models as models
from benchmarks.harness import best_time, duration
from sklearn_xai import SHAPExplainer
from tests.support import datasets

N_FITTED, N_EXPLAINED, N_CHECKED, N_FOR_PEERS = 5000, 500, 10, 4
SECONDS_PER_PEER = 5
PEER_BACKGROUNDS = (100, 300, 1000, 2500, N_FITTED)
PEER_COALITIONS_PER_FEATURE = (4, 16)
WITH_PEERS = ("LightGBM's probability", "log target in dollars", "MLP")


@cache
def load(table, is_widened=False):
    """The rows for `fit`, their targets, and other rows to explain."""
    X, y = datasets.adult() if table == "Adult" else datasets.housing()
    y = (y == ">50K").astype(int) if table == "Adult" else y
    for name in X.select_dtypes(exclude="number"):
        X[name] = X[name].fillna("unknown").astype("category")
    X = models.widened(X) if is_widened else X
    X = X.sample(N_FITTED + N_EXPLAINED, random_state=0)
    return X[:N_FITTED], y[X.index[:N_FITTED]], X[N_FITTED:]


def error(values, reference):
    return np.linalg.norm(values - reference) / np.linalg.norm(reference)


def explain(model, X, rows, threads, **options):
    explainer = SHAPExplainer(model, n_jobs=threads, progress=False, **options).fit(X)
    return explainer.explain(rows)


def predictor(model):
    """A regressor's prediction, or the probability of the positive class."""
    if hasattr(model, "predict_proba"):
        return lambda rows: model.predict_proba(rows)[:, 1]
    return model.predict


def prediction_time(model, rows):
    return best_time(partial(predictor(model), rows), budget=0.1)[0]


def as_codes(frame):
    """A matrix of floats, as the peers and the reference take it."""
    columns = (frame[name] for name in frame)
    return np.column_stack([c.cat.codes if c.dtype == "category" else c for c in columns]) * 1.0


def from_codes(codes, like):
    columns = {
        name: pd.Categorical.from_codes(column.astype(int), dtype=dtype)
        if dtype == "category"
        else column
        for (name, dtype), column in zip(like.dtypes.items(), codes.T, strict=True)
    }
    return pd.DataFrame(columns, copy=False)


def contributions(predict, background, row, rng):
    """Each feature's contribution against each background row, in a random order and in reverse."""
    n_rows, n_features = background.shape
    places = rng.permuted(np.tile(np.arange(n_features), (n_rows, 1)), axis=1)
    ends = predict(background), np.repeat(predict(row[None]), n_rows)
    total = np.zeros(background.shape)
    for place in (places, n_features - 1 - places):
        mixes = np.where(place < np.arange(1, n_features)[:, None, None], row, background)
        between = predict(mixes.reshape(-1, n_features)).reshape(-1, n_rows)
        steps = np.diff(np.vstack([ends[0], between, ends[1]]), axis=0)
        total += np.take_along_axis(steps.T, place, axis=1)
    return total / 2


def reference_values(predict, background, rows):
    """SHAP values that use every background row once, and their standard errors.

    Only the orders are random. Their noise is measured by repeating a tenth of the background.
    """
    rng, values, errors = np.random.default_rng(0), [], []
    for row in rows:
        first = contributions(predict, background, row, rng)
        second = contributions(predict, background[::10], row, rng)
        values.append(first.mean(axis=0))
        errors.append(np.sqrt(np.mean((first[::10] - second) ** 2, axis=0) / 2 / len(background)))
    return np.array(values), np.array(errors)


def shap_permutation(predict, background, rows, n_coalitions):
    masker = shap.maskers.Independent(background, max_samples=len(background))
    explainer = shap.PermutationExplainer(predict, masker, seed=0)
    n_orders = n_coalitions // (2 * rows.shape[1])
    return explainer(rows, max_evals=n_orders * (2 * rows.shape[1] + 1), silent=True).values


def shap_kernel(predict, background, rows, n_coalitions):
    np.random.seed(0)  # noqa: NPY002
    explainer = shap.KernelExplainer(predict, background)
    return explainer.shap_values(rows, nsamples=n_coalitions, l1_reg=False, silent=True)


def light_shap(predict, background, rows, n_coalitions):
    n_rounds = n_coalitions // (2 * rows.shape[1])
    options = {"method": "permutation", "how": "sampling", "tol": 0, "max_iter": n_rounds}
    found = lightshap.explain_any(
        predict, rows, background, verbose=False, random_state=0, **options
    )
    return found.shap_values


def shap_iq(name, predict, background, rows, n_coalitions):
    def game(row, coalitions):
        mixes = (np.where(mask, row, background) for mask in coalitions.astype(bool))
        return predict(np.vstack(list(mixes))).reshape(len(coalitions), -1).mean(axis=1)

    options = {"KernelSHAP": {"pairing_trick": True}, "RegressionMSR": {"index": "SV"}}
    solver = getattr(approximator, name)(rows.shape[1], random_state=0, **options.get(name, {}))
    found = (solver.approximate(n_coalitions, partial(game, row)) for row in rows)
    return np.array([values.get_n_order_values(1) for values in found])


def peers():
    """Older releases of shapiq lack its two best estimators, and run its KernelSHAP instead."""
    names = [name for name in ("OddSHAP", "RegressionMSR") if hasattr(approximator, name)]
    return {
        "shap Permutation": shap_permutation,
        "shap Kernel": shap_kernel,
        "lightshap": light_shap,
    } | {f"shapiq {name}": partial(shap_iq, name) for name in names or ["KernelSHAP"]}


def time_to_reach(target, peer, predict, background, rows, reference):
    """A peer's seconds per row and its error: at `target`, or at its best within the time allowed.

    Its settings are tried from the cheapest up. The time at `target` is interpolated between the
    best setting that misses it and the first that reaches it.
    """
    n_features = rows.shape[1]
    settings = [(n, k * n_features) for n in PEER_BACKGROUNDS for k in PEER_COALITIONS_PER_FEATURE]
    best_time(partial(peer, predict, background[:5], rows[:1], settings[0][1]), most=1)
    best_seconds, best_error, spent, last_seconds, last_cost = np.nan, np.inf, 0.0, 0.0, 1
    for size, n_coalitions in sorted(settings, key=np.prod):
        cost = size * n_coalitions
        if spent + last_seconds * cost / last_cost / 2 > SECONDS_PER_PEER:
            break
        call = partial(peer, predict, background[:size], rows, n_coalitions)
        seconds, values = best_time(call, most=1)
        found = error(values, reference)
        if found <= target:
            if best_error < np.inf:
                share = np.log(target / found) / np.log(best_error / found)
                seconds, found = seconds * (best_seconds / seconds) ** share, target
            return seconds / len(rows), found
        spent, last_seconds, last_cost = spent + seconds, seconds, cost
        if found < best_error:
            best_seconds, best_error = seconds, found
    return best_seconds / len(rows), best_error


def compare_errors(bench, work, cost, seconds, explanation, predict, X, rows):
    """Print our error and coverage, and for some models the peers' times at the same error."""

    def predict_codes(codes):
        return predict(from_codes(codes, X))

    background, rows = as_codes(X), as_codes(rows[:N_CHECKED])
    reference, noise = reference_values(predict_codes, background, rows)
    values = explanation.values[:N_CHECKED]
    errors = explanation.standard_errors
    errors = 0 if errors is None else errors[:N_CHECKED]
    tolerance = 2 * np.hypot(errors, noise) + 1e-9 * np.abs(reference).max()
    bench.row(
        work,
        duration(seconds / N_EXPLAINED),
        cost,
        f"{error(values, reference):.1%} (reference {error(reference + noise, reference):.1%})",
        f"{np.mean(np.abs(values - reference) <= tolerance):.0%}",
    )
    if not (bench.with_peers and work.endswith(WITH_PEERS)):
        return
    few = slice(N_FOR_PEERS)
    target = error(values[few], reference[few])
    for name, peer in peers().items():
        theirs, found = time_to_reach(
            target, peer, predict_codes, background, rows[few], reference[few]
        )
        ratio = f"{'over ' * int(found > target)}{theirs * N_EXPLAINED / seconds:.3g}× ours"
        errors = f"{found:.1%} (ours {target:.1%} on these rows)"
        bench.row(f"↳ {name}", duration(theirs), ratio, errors, "")


def exact_cases(bench):
    bench.start_table("Work", "Algorithm", "Ours", "In predictions (target 300)")
    categories = list(load("Adult")[0].select_dtypes("category"))
    for table, is_widened, cases in [
        ("Adult", False, models.additive_on_adult(categories)),
        ("housing", False, models.additive_on_housing()),
        ("housing", True, models.statsmodels_on_housing()),
    ]:
        X, y, rows = load(table, is_widened)
        for name, model in cases.items():
            if not bench.wants(work := f"exact: {table}, {name}"):
                continue
            model = model.fit(X, y)
            algorithm = SHAPExplainer(model, response_method="raw").fit(X).algorithm_
            # A model that is sampled after all would take minutes, so its time is scaled up.
            n_rows = 5 if algorithm in ("exact", "kernel") else len(rows)
            call = partial(explain, model, X, threads=bench.threads, response_method="raw")
            call(rows[:2])
            seconds = best_time(partial(call, rows[:n_rows]), budget=0.4)[0] * len(rows) / n_rows
            cost = f"{seconds / prediction_time(model, rows):,.0f}"
            bench.row(work, algorithm, duration(seconds) + "*" * (n_rows < len(rows)), cost)


def linked_cases(bench):
    bench.start_table("Work", "Per row", "In predictions (target 1,000)", "Error (5%)", "Coverage")
    for table, method, cases in [
        ("Adult", "predict_proba", models.linked_on_adult()),
        ("housing", "predict", models.linked_on_housing()),
    ]:
        X, y, rows = load(table)
        for name, model in cases.items():
            if not bench.wants(work := f"link: {table}, {name}"):
                continue
            call = partial(explain, model.fit(X, y), threads=bench.threads, response_method=method)
            call(X[:300], rows[:2])
            seconds, explanation = best_time(partial(call, X, rows))
            cost = f"{seconds / prediction_time(model, rows):,.0f}"
            compare_errors(bench, work, cost, seconds, explanation, predictor(model), X, rows)


def black_box_cases(bench):
    bench.start_table("Work", "Per row", "Model rows (target 10,000)", "Error (5%)", "Coverage")
    for table in ("Adult", "housing"):
        X, y, rows = load(table, True)
        for name, model in models.black_boxes(table).items():
            if not bench.wants(work := f"black box: {table} in {X.shape[1]} features, {name}"):
                continue
            predict, counts = predictor(model.fit(X, y)), []

            def counted(rows, predict=predict, counts=counts):
                counts.append(len(rows))
                return predict(rows)

            call = partial(explain, counted, threads=bench.threads)
            call(X[:300], rows[:2])
            counts.clear()
            first = duration(best_time(partial(call, X, rows[:1]), most=1)[0])
            first = f"{sum(counts):,} and {first} for one row"
            counts.clear()
            seconds, explanation = best_time(partial(call, X, rows), most=1)
            cost = f"{sum(counts) / len(rows):,.0f} ({first})"
            compare_errors(bench, work, cost, seconds, explanation, predict, X, rows)


def default_backgrounds(bench):
    """The default background beside one of the same size that is drawn by strata."""
    bench.start_table("Work", "Error", "Time", "Drawn: error", "Drawn: time", "Ratio (target 2×)")
    for table in ("Adult", "housing"):
        X, y, rows = load(table)
        for name, model in models.costly_backgrounds(table).items():
            if not bench.wants(work := f"background: {table}, {name}"):
                continue
            call = partial(explain, model.fit(X, y), X, threads=bench.threads)
            some, errors, cells = rows[: 2 * N_CHECKED], [], []
            whole = call(some, max_background=None).values
            for size in ("auto", 100):
                found = (call(some, max_background=size, random_state=seed) for seed in range(5))
                errors.append(np.mean([error(one.values, whole) for one in found]))
                seconds = best_time(partial(call, rows, max_background=size), budget=0.5)[0]
                cells += [f"{errors[-1]:.1%}", duration(seconds)]
            bench.row(work, *cells, f"{errors[1] / errors[0]:.1f}×")


def run(bench):
    if not (datasets.FOLDER / "adult.data.gz").exists():
        return bench.row("Adult and housing", "skipped: the tables are not there", "", "", "")
    exact_cases(bench)
    if bench.threads == 1:  # Errors do not depend on the threads, and take minutes to measure.
        linked_cases(bench)
        black_box_cases(bench)
        default_backgrounds(bench)
    return None
