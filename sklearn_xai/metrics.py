"""Scorers `(explainer, X, y=None)`, with which a search tunes an explainer. Higher is better.

Each takes a fitted tabular explainer, or a Pipeline that ends in one, and held-out rows. Absent
values come from those rows under a fixed seed, so that all candidates face the same test.
"""

from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_scalar

from sklearn_xai._data.groups import expand_masks
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import check_count
from sklearn_xai._explainers import interface
from sklearn_xai._explainers.base import TabularExplainer
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._explainers.lime.explainer import LIMEExplainer
from sklearn_xai._models.registry import unwrap
from sklearn_xai._models.wrappers import Chain
from sklearn_xai._utils.types import Array, Rows

__all__ = ["deletion_score", "fidelity_score", "insertion_score", "stability_score"]

_N_STEPS = 20
_N_REPLACEMENTS = 8
_N_NEIGHBORS = 200


def deletion_score(explainer: Any, X: Rows, y: Any = None, *, max_rows: int = 200) -> float:
    """How fast the output falls as features are removed, the highest attribution first.

    A removed feature takes the values of other rows of `X`. Of several classes, each row's
    predicted one is followed; several targets take turns.

    Parameters
    ----------
    explainer : fitted explainer, or Pipeline that ends in one
    X : table of at least two rows
    y : ignored
    max_rows : int, default=200
        The most rows to explain.

    Returns
    -------
    float
        The mean fall below the straight line from all features to none, in standard deviations
        of the output. A random order scores about 0.

    References
    ----------
    .. [1] V. Petsiuk, A. Das and K. Saenko, "RISE: randomized input sampling for explanation of
       black-box models", BMVC, 2018.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_xai import SHAPExplainer, metrics
    >>> X, y = load_diabetes(return_X_y=True)
    >>> round(metrics.deletion_score(SHAPExplainer(Ridge()).fit(X, y), X), 1)
    0.4
    """
    return -_area(*_explainer_and_rows(explainer, X, max_rows), inserts=False)


def insertion_score(explainer: Any, X: Rows, y: Any = None, *, max_rows: int = 200) -> float:
    """How fast the output rises as features are put back, the highest attribution first.

    The parameters and the unit are those of `deletion_score`.

    References
    ----------
    .. [1] V. Petsiuk, A. Das and K. Saenko, "RISE: randomized input sampling for explanation of
       black-box models", BMVC, 2018.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_xai import SHAPExplainer, metrics
    >>> X, y = load_diabetes(return_X_y=True)
    >>> round(metrics.insertion_score(SHAPExplainer(Ridge()).fit(X, y), X), 1)
    0.4
    """
    return _area(*_explainer_and_rows(explainer, X, max_rows), inserts=True)


def stability_score(
    explainer: Any, X: Rows, y: Any = None, *, step: float = 0.02, max_rows: int = 200
) -> float:
    """How well attributions survive another seed and a small change of the row.

    Two copies of the explainer, with the same fitted model and different seeds, take `X` as
    their background. One explains the rows, and the other their neighbours.

    Parameters
    ----------
    explainer : fitted explainer, or Pipeline that ends in one
    X : table of at least two rows
    y : array-like, optional
        Only for an explainer whose `fit` needs it.
    step : float, default=0.02
        The share of the way towards another row by which a neighbour has moved, in the columns
        that hold fractions. With 0, only the seed changes.
    max_rows : int, default=200
        The most rows to explain.

    Returns
    -------
    float
        2 a·b / (a·a + b·b) of the two sets of attributions: 1 if they are equal, and about 0 if
        they are unrelated or all zero.

    References
    ----------
    .. [1] D. Alvarez-Melis and T. S. Jaakkola, "On the robustness of interpretability methods",
       arXiv:1806.08049, 2018. It has the idea, with another formula.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_xai import SHAPExplainer, metrics
    >>> X, y = load_diabetes(return_X_y=True)
    >>> round(metrics.stability_score(SHAPExplainer(Ridge()).fit(X, y), X, step=0), 6)
    1.0
    """
    check_scalar(step, "step", (int, float), min_val=0, max_val=1)
    explainer, table, rows = _explainer_and_rows(explainer, X, max_rows)

    def attributions(seed: int, explained: Table) -> Array:
        twin = interface.with_model(explainer, explainer.estimator_)
        twin.random_state = seed
        interface.fit_on(twin, TrainingSet(table, y, None), interface.groups_of(explainer))
        return np.ravel(twin.transform(explained.native))

    a, b = attributions(0, rows), attributions(1, _nudged(rows, step))
    return float(2 * a @ b / (a @ a + b @ b or 1.0))


def fidelity_score(
    explainer: Any, X: Rows, y: Any = None, *, redrawn: float = 0.5, max_rows: int = 50
) -> float:
    """How well LIME's surrogates predict the model on a fixed neighbourhood of each row.

    An explanation's own `fidelity` cannot compare kernel widths: each width is judged on its own
    neighbourhood, and on the samples that it was fitted to.

    Parameters
    ----------
    explainer : fitted LIMEExplainer, or Pipeline that ends in one
    X : table of at least two rows
    y : ignored
    redrawn : float, default=0.5
        The chance that a neighbour takes a feature from another row of `X`. Smaller is more local.
    max_rows : int, default=50
        The most rows to explain.

    Returns
    -------
    float
        R² within the neighbourhoods, pooled over the rows and averaged over the outputs.

    References
    ----------
    .. [1] G. Plumb, D. Molitor and A. Talwalkar, "Model agnostic supervised local explanations",
       NeurIPS, 2018. It has the idea, with another neighbourhood.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_xai import LIMEExplainer, metrics
    >>> X, y = load_diabetes(return_X_y=True)
    >>> lime = LIMEExplainer(Ridge(), discretize=False).fit(X, y)
    >>> round(metrics.fidelity_score(lime, X, max_rows=5), 2)
    1.0
    """
    check_scalar(redrawn, "redrawn", (int, float), min_val=0, max_val=1, include_boundaries="right")
    lime, table, rows = _explainer_and_rows(explainer, X, max_rows, LIMEExplainer)
    rng, pool = np.random.default_rng(1), rows.stack(table)
    groups = interface.groups_of(lime)
    errors, spreads = np.zeros((2, interface.response_of(lime).n_outputs))
    for row in range(len(rows)):
        is_redrawn = rng.random((_N_NEIGHBORS, len(groups))) < redrawn
        others = rng.integers(len(rows), len(pool), is_redrawn.shape)
        neighbors = pool.gather(np.where(is_redrawn, others, row)[:, groups.of_column]).native
        truth = interface.response_of(lime)(neighbors)
        guess = lime.predict_surrogate(rows.take(slice(row, row + 1)).native, neighbors)
        errors += np.square(truth - guess.reshape(truth.shape)).mean(axis=0)
        spreads += truth.var(axis=0)
    return float(np.mean(1 - errors / np.where(spreads, spreads, 1.0)))


def _explainer_and_rows(
    explainer: Any, X: Rows, max_rows: int, kind: type[TabularExplainer] = TabularExplainer
) -> tuple[Any, Table, Table]:
    """The explainer itself, all of `X` as it takes it, and the rows to explain, shuffled."""
    check_count("max_rows", max_rows, least=2)
    steps, explainer = unwrap(explainer)
    if not isinstance(explainer, kind):
        wanted = "LIMEExplainer" if kind is LIMEExplainer else "tabular, non-neural explainer"
        raise TypeError(
            f"This scorer takes a fitted {wanted}, or a Pipeline that ends in one; got "
            f"{type(explainer).__name__}. Give it to a search as it is, without make_scorer."
        )
    table = interface.conform(explainer, Chain(steps)(X))
    if len(table) < 2:
        raise ValueError(
            f"X needs at least two rows, to take replacement values from; got {len(table)}."
        )
    return explainer, table, table.take(np.random.default_rng(0).permutation(len(table))[:max_rows])


def _area(explainer: Any, table: Table, rows: Table, *, inserts: bool) -> float:
    """The mean height of the rows' curves above the straight lines between their ends.

    A row's curve is its output as features are inserted or deleted in the order of their
    attributions. An absent feature takes its value from a replacement row of `table`.
    """
    rng, groups = np.random.default_rng(1), interface.groups_of(explainer)
    n_groups, predictions = len(groups), interface.response_of(explainer)(rows.native)
    outputs = np.arange(len(rows)) % predictions.shape[1]
    if is_classifier(explainer):
        outputs = predictions.argmax(axis=1)
    values = np.asarray(explainer.transform(rows.native)).reshape(len(rows), n_groups, -1)
    if isinstance(explainer, LIMEExplainer) and not explainer.discretize:
        # A slope adds in proportion to the row's distance from the mean.
        values = values * interface.surrogate_features(explainer, rows)[..., None]
    values = values[np.arange(len(rows)), :, outputs]
    places = np.lexsort((rng.random(values.shape), -values)).argsort(axis=1)
    counts = np.linspace(0, n_groups, min(n_groups, _N_STEPS) + 1).round()

    replacements = table.take(rng.integers(len(table), size=len(rows) * _N_REPLACEMENTS))
    model = interface.fastest_model(explainer, table)
    pool = model.encode(rows.stack(replacements))
    shape = len(rows), len(counts), _N_REPLACEMENTS
    row, step, draw = np.indices(shape).reshape(3, -1)
    other = len(rows) + row * _N_REPLACEMENTS + draw

    def build(batch: slice) -> Table:
        present = (places[row[batch]] < counts[step[batch], None]) == inserts
        from_row = expand_masks(present, groups.of_column[model.sources])
        return pool.mix(row[batch], other[batch], from_row)

    mixed = model.predict_built(len(row), build, pool)[np.arange(len(row)), outputs[row]]
    curves = mixed.reshape(shape).mean(axis=2)
    areas = np.trapezoid(curves, counts / n_groups) - curves[:, [0, -1]].mean(axis=1)
    spreads = predictions.std(axis=0)
    return float(np.mean(areas / np.where(spreads, spreads, 1.0)[outputs]))


def _nudged(rows: Table, step: float) -> Table:
    """Each row, moved towards the next. Whole numbers stay, as they may be counts or codes."""
    moved = {}
    for position in filter(rows.is_numeric, range(rows.n_columns)):
        numbers = rows.numbers(position)
        with np.errstate(invalid="ignore"):
            if (numbers % 1 > 0).any():
                gaps = np.nan_to_num(np.roll(numbers, -1) - numbers, posinf=0, neginf=0)
                moved[position] = numbers + step * gaps
    return rows.with_numbers(moved)
