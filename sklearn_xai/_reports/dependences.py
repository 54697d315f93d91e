"""The partial dependence of all models of a comparison, on one grid for each feature."""

import numpy as np
import pandas as pd

from sklearn_xai._data.background import SAMPLED_BACKGROUND_ROWS
from sklearn_xai._explainers.dependence.axes import Axis, ordered_values
from sklearn_xai._explainers.dependence.partial import PartialDependence
from sklearn_xai._explainers.interface import mean_curves
from sklearn_xai._reports.evaluation import Evaluation
from sklearn_xai._results.curves import Curves
from sklearn_xai._results.performance import LEAST_SHARED
from sklearn_xai._utils.types import Array

_MAX_FEATURES, _GRID_POINTS, _MAX_LEVELS = 200, 20, 12

Dependence = tuple[dict[str, Curves], Array]
"""Each model's curves of one feature, and a mask of the grid points that tell of no individual."""


def dependences(evaluation: Evaluation, importances: pd.Series) -> list[Dependence]:
    """The curves of the last fold's models, for the features in the order of their importance."""
    data = evaluation.rows
    table = data.table if data.weights is None else data.table.take(data.weights.nonzero()[0])
    axes, masks = {}, []
    for position in np.argsort(-importances.to_numpy(), kind="stable")[:_MAX_FEATURES].tolist():
        column = table.column(position)
        count = _MAX_LEVELS if ordered_values(column) is None else _GRID_POINTS
        axes[position] = Axis.of(column, False, count, (0.01, 0.99))
        masks.append(_is_common(axes[position], column))
    curves = {}
    for name, (model, _) in evaluation.last_fits.items():
        explainer = evaluation.on_background(
            PartialDependence, model, max_background=SAMPLED_BACKGROUND_ROWS
        )
        curves[name] = mean_curves(explainer, axes)
    return [({name: curves[name][k] for name in curves}, mask) for k, mask in enumerate(masks)]


def _is_common(axis: Axis, column: pd.Series) -> Array:
    """Levels that many rows share, and evenly spaced numbers with many rows on either side."""
    if axis.is_categorical:
        counts = column.value_counts().to_dict()
        sizes = [column.isna().sum() if pd.isna(x) else counts.get(x, 0) for x in axis.values]
        return np.array(sizes) >= LEAST_SHARED
    values, grid = (np.asarray(ordered_values(x)) for x in (column, pd.Series(axis.values)))
    values = np.sort(values[np.isfinite(values)])
    below, up_to = (np.searchsorted(values, grid, side) for side in ("left", "right"))
    if len(np.unique(values)) < _GRID_POINTS:
        return up_to - below >= LEAST_SHARED
    return np.minimum(up_to, len(values) - below) >= LEAST_SHARED
