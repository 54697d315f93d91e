"""The control variates of sampled SHAP: functions like the model whose values are cheap.

For a parsed model, they are the margins behind its links. For any other, they are surrogates.
"""

import numpy as np

from sklearn_xai._data.groups import SKIPPED
from sklearn_xai._data.table import Table
from sklearn_xai._explainers.shap.base import Problem
from sklearn_xai._models.component import ShapleySolver
from sklearn_xai._models.mixer import Mixer, Mixes, leaves
from sklearn_xai._models.surrogate import fit_surrogates
from sklearn_xai._models.surrogate_network import Network
from sklearn_xai._shapley.orders import Orders
from sklearn_xai._shapley.strata import Strata
from sklearn_xai._utils.batches import CACHE_CELLS, batch_size, batches
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.types import Array

_MOST_MARGINS = 32
_NETWORK_DRAWS = 24
"""How many draws of the network go with each draw of the model."""


class ControlledModel:
    """A model that predicts its controls too, as further columns after its outputs.

    `of_background` is what `model.predict` gives for the background. Surrogates take about a second
    to train, so the caller decides whether they are worth it.
    """

    def __init__(
        self,
        problem: Problem,
        model: Mixer,
        of_background: list[Array],
        strata: Strata,
        may_train_surrogates: bool,
    ) -> None:
        self._problem, self._model, self._strata = problem, model, strata
        self._controls: Mixer | None = None
        self._network: Network | None = None
        self._solvers: dict[tuple[int, int], ShapleySolver] = {}
        predictions, *margins = of_background
        if has_cheap_margins(model):
            self._controls = model
        elif may_train_surrogates:
            arguments = problem.background, predictions, problem.groups.of_column, problem.seed
            self._controls, self._network = fit_surrogates(model, *arguments)
            margins = self._controls.predict(None)[1:]
        else:
            margins = []
        self.of_background = np.hstack([predictions, *margins])

    def predict(self, rows: Table, mixes: Mixes | None = None) -> Array:
        outputs, *margins = self._model.predict(rows, mixes)
        if self._controls is not self._model:
            margins = self._controls.predict(rows, mixes)[1:] if self._controls else []
        return np.hstack([outputs, *margins])

    def known_values(self, rows: Table) -> Array:
        """The controls' exact Shapley values against each stratum, (n, n_strata, p + 1, M).

        The last of each row's values is that of the skipped features.
        """
        found, strata = [], range(len(self._strata))
        components = self._controls.components(rows) if self._controls else []
        for position, (mixer, encoded) in enumerate(components):
            by_stratum = [self._exact_values(position, each, mixer, encoded) for each in strata]
            found.append(np.stack(by_stratum, axis=1))
        n_zeros = self._network.n_outputs if self._network else 0  # See `network_errors`.
        shape = len(rows), len(self._strata), len(self._problem.groups) + 1, n_zeros
        return np.concatenate([*found, np.zeros(shape)], axis=3)

    def standardised(self, rows: Table) -> Array:
        """The rows as `network_errors` takes them."""
        if self._network is None or self._controls is None:
            return np.empty((len(rows), 0))
        return self._controls.model.encode(rows).native

    def network_errors(
        self, row: Array, references: Array, orders: Orders, rng: np.random.Generator
    ) -> Array:
        """The network's gains in some draws, less their mean in many new draws of the same strata.

        The network has no exact values, but these differences are known to have a mean of zero.
        """
        n_draws, n_groups = orders.players.shape
        if self._network is None:
            return np.empty((n_draws, n_groups + 1, 0))
        errors = self._network.gains(row, references, orders)
        for batch in batches(_NETWORK_DRAWS, batch_size(errors.size, CACHE_CELLS)):
            n_rounds = (batch.stop - batch.start) * n_draws // len(self._strata)
            others = self._strata.draw(n_rounds, rng).ravel()
            everyone = np.ones((len(others), n_groups), dtype=bool)
            gains = self._network.gains(row, others, Orders.draw(everyone, orders.has_start, rng))
            errors -= gains.reshape(-1, *errors.shape).sum(axis=0) / _NETWORK_DRAWS
        return errors

    def _exact_values(self, position: int, stratum: int, mixer: Mixer, rows: Table) -> Array:
        """The values of the control at `position` against one stratum, (n, p + 1, n_outputs)."""
        members, component = self._strata.members[stratum], mixer.model.component
        weights = self._problem.background.weights[members] / self._strata.weights[stratum]
        if (solver := self._solvers.get((position, stratum))) is None:
            references = mixer.background.take(members).native
            solver = component.shapley_solver(mixer.group_of, references, weights)
            kept = (getattr(each, "kept_cells", 0) for each in [solver, *self._solvers.values()])
            if sum(kept) <= batch_size(1):  # Large ensembles' tables would fill the memory.
                self._solvers[position, stratum] = solver
        values = np.zeros((len(rows), len(self._problem.groups), component.n_outputs))
        solver.add_to(values, rows.native, Workers(1))
        skipped = np.zeros((len(rows), component.n_outputs))
        if SKIPPED in mixer.group_of:
            mean = weights @ mixer.model.margin(mixer.background.take(members))
            skipped = mixer.model.margin(rows) - mean - values.sum(axis=1)
        return np.concatenate([values, skipped[:, None]], axis=1)


def has_cheap_margins(mixer: Mixer) -> bool:
    """Whether the model's own margins have exact values that are quick to compute."""
    parts = leaves(mixer.model)
    are_few = sum(part.component.n_outputs for part in parts) <= _MOST_MARGINS
    return are_few and all(part.component.background_size(part.sources) for part in parts)
