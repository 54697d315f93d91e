"""Models that imitate a black box, to serve as control variates in sampled SHAP.

A poor imitation costs precision, but causes no bias. There are three, as each suits other models:
a linear one and boosted trees, whose exact Shapley values are cheap, and a small neural network,
which is quick enough to be sampled far more often than the black box itself.
"""

import numpy as np
from scipy.special import logit

from sklearn_xai._data.arrays import DenseTable
from sklearn_xai._data.background import Background
from sklearn_xai._data.groups import expand_masks
from sklearn_xai._data.standardiser import Standardiser
from sklearn_xai._models.linear import Linear
from sklearn_xai._models.mixer import Mixer, Mixes
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.reader import parse_model
from sklearn_xai._models.sums import Sum
from sklearn_xai._models.surrogate_network import Network
from sklearn_xai._models.wrappers import Chain
from sklearn_xai._utils.scaling import safe_unit
from sklearn_xai._utils.types import Array

_MOST_MIXES = 40_000
_MOST_CELLS = 1_500_000
_N_TREES = 80
_MOST_OUTPUTS = 10
_MOST_EXACT_OUTPUTS = 3


def fit_surrogates(
    model: Mixer,
    background: Background,
    predictions: Array,
    group_of_column: Array,
    seed: int,
) -> tuple[Mixer, Network]:
    """Imitate a model on random mixes of background rows, whose own `predictions` are known."""
    table, rng = background.table, np.random.default_rng(seed)
    n_mixes = min(_MOST_MIXES, _MOST_CELLS // table.n_columns)
    first, second = rng.choice(len(table), (2, n_mixes), p=background.weights)
    from_first = rng.random((n_mixes, group_of_column.max() + 1)) < rng.random((n_mixes, 1))
    mixes = Mixes(np.arange(len(table)), first + len(table), second, from_first)
    outputs = model.predict(table, mixes)[0]
    unit = safe_unit(outputs, predictions)
    outputs, predictions = outputs / unit, predictions / unit

    axes = _principal_axes(outputs)
    components = (outputs - outputs.mean(axis=0)) @ axes
    encoder = Standardiser.of(table, predictions @ axes[:, 0])
    numbers = encoder.transform(table.native)
    rows = DenseTable(numbers).mix(first, second, expand_masks(from_first, group_of_column)).native

    exact = _fit_linear_and_trees(rows, components[:, :_MOST_EXACT_OUTPUTS])
    exact = exact.behind([encoder], exact.sources)
    has_sigmoid = outputs.shape[1] <= _MOST_OUTPUTS and 0 <= outputs.min() <= outputs.max() <= 1
    targets = logit(outputs.clip(1e-3, 1 - 1e-3)) if has_sigmoid else components
    network = Network.fit(rows, targets, bool(has_sigmoid), numbers, group_of_column)
    return Mixer(exact, table, group_of_column), network


def _principal_axes(outputs: Array) -> Array:
    """The directions (K, r) in which the outputs vary most, scaled to give unit variance."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(outputs.T)))
    rank = np.clip(np.sum(variances > 1e-6 * variances[-1]), 1, _MOST_OUTPUTS)
    return (axes / np.sqrt(np.where(variances > 0, variances, 1)))[:, ::-1][:, :rank]


def _fit_linear_and_trees(rows: Array, targets: Array) -> ParsedModel:
    """A linear model, and trees on its residuals, as the members of a sum.

    Only the members' own margins serve as controls, so each has the weight zero in the sum.
    """
    from sklearn.ensemble import HistGradientBoostingRegressor

    columns, centred = np.arange(rows.shape[1]), rows - rows.mean(axis=0)
    slopes = np.linalg.lstsq(centred.T @ centred, centred.T @ targets, rcond=1e-10)[0]
    members = [ParsedModel(Chain([]), columns, Linear(slopes, np.zeros(targets.shape[1])))]
    for rest in (targets - centred @ slopes).T:
        trees = HistGradientBoostingRegressor(
            learning_rate=0.25,
            max_iter=_N_TREES // targets.shape[1],
            max_depth=6,
            max_bins=63,
            early_stopping=False,
            random_state=0,
        )
        members.append(parse_model(trees.fit(rows, rest), "predict", len(columns)))
    unweighted = [member.times(np.zeros((member.n_outputs, 1))) for member in members]
    return ParsedModel(Chain([]), columns, Sum(unweighted))
