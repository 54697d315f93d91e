"""LIME's weights for a sum of trees, in the limit of infinitely many samples.

The kernel is a product over the features, so they stay independent under it. The least-squares
weight of a condition is then the mean output where it holds, less the mean where it does not.
"""

import numpy as np
from scipy import special

from sklearn_xai._data.table import Table
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._surrogate.distribution import Distribution
from sklearn_xai._utils.scaling import safe_unit
from sklearn_xai._utils.types import Array

_MARGIN = 1e-12  # Keeps θ off 0 and 1, where a slope would be 0 / 0.


class ExactWeights:
    """Computes the weights for a `model` that offers `lime_solver`.

    Making it may still raise `UnsupportedModelError`, if the trees would cost too much.
    """

    def __init__(self, model: ParsedModel, distribution: Distribution, kernel_width: float) -> None:
        self.model, self.distribution, self.kernel_width = model, distribution, kernel_width
        encoded = model.encode_members(distribution.background.table)
        group_of = distribution.groups.of_column
        self.solvers = [
            member.component.lime_solver(group_of[member.sources], distribution, rows)
            for member, rows in zip(model.members, encoded, strict=True)
        ]

    def __call__(self, table: Table, codes: Array, max_features: int | None) -> tuple[Array, Array]:
        """The weights (n_rows, n_groups, K) and the intercepts (n_rows, K)."""
        # θ is the chance that a sample meets a row's condition, with the kernel's weights.
        shares, model = self.distribution.shares(codes), self.model
        theta = special.expit(special.logit(shares) + 0.5 / self.kernel_width**2)
        theta = np.where(shares < 1, np.clip(theta, _MARGIN, 1 - _MARGIN), 1.0)
        means = np.tile(model.total_offsets, (len(table), 1))
        weights = np.zeros((len(table), len(codes), model.n_outputs))
        parts = zip(model.members, self.solvers, model.encode_members(table), strict=True)
        for member, solver, rows in parts:
            mean, slopes = solver(rows[:], codes, shares, theta)
            means += member.combine(mean)
            weights += member.combine(slopes)
        theta = theta.T[:, :, None]
        if max_features is not None:
            # Independent features explain separate parts of the variance, so this is optimal.
            explained = np.square(weights / safe_unit(weights)) * theta * (1 - theta)
            dropped = np.argsort(-explained, axis=1, kind="stable")[:, max_features:]
            np.put_along_axis(weights, dropped, 0.0, axis=1)
        return weights, means - (theta * weights).sum(axis=1)
