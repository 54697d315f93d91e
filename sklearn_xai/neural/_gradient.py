"""Gradient SHAP: expected gradients along lines from the background to the input."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_xai._data.validation import check_count
from sklearn_xai._models.frameworks.base import Tensor
from sklearn_xai._models.network import Network
from sklearn_xai._utils.batches import TASK_CELLS
from sklearn_xai._utils.types import Array
from sklearn_xai.neural._averaging import Average, Batch, Sums
from sklearn_xai.neural._background import BackgroundExplainer
from sklearn_xai.neural._base import backward, seeds

_MOST_OPTIMISED_OUTPUTS = 16


class GradientSHAPExplainer(BackgroundExplainer):
    """Expected gradients of any differentiable network, for tables and images.

    A value is the mean, over background rows z and points on the line from z to x, of the
    gradient there times x − z. The values add up to f(x) − mean f(z) within their sampling error.
    A token id or a category code moves along the line between the vectors of its embedding. A
    network whose output jumps with an input in another way, as through rounding, is refused.

    Parameters
    ----------
    estimator : torch.nn.Module, Keras model or function of tensors
        The trained network. It is left as it is.
    n_samples : int, default=200
        Gradients per explained row, rounded up to an equal, even number per background row.
    max_background : int, "auto" or None, default="auto"
        The most background rows to use: 100 for "auto", and all for None.
    response_method : {"auto", "raw", "predict_proba"}, default="auto"
        The network's output as it is, before its final softmax or sigmoid, or as probabilities.
    output : class, list of classes or None, default=None
        By position or name. By default all outputs of a table, and an image's predicted class.
    top_k : int, optional
        Explain each image's k highest classes.
    class_names : list or dict, optional
        A name for each of the network's outputs.
    feature_groups : dict, function or "correlated", optional
        Columns of a table whose values are summed.
    channels : {"auto", "first", "last"}, default="auto"
        Where the images' colour axis is.
    batch_size : int or "auto", default="auto"
        How many inputs the network gets at once.
    n_jobs : int, optional
        How many batches run side by side.
    random_state : int, RandomState or None, default=0
        Fixes the background sample and the points.
    progress : bool or "auto", default="auto"
        Whether to show a progress bar.

    Attributes
    ----------
    n_samples_ : int
        How many gradients are taken per explained row.

    References
    ----------
    Sundararajan, M., Taly, A. and Yan, Q. (2017). Axiomatic attribution for deep networks. ICML.

    Erion, G. et al. (2021). Improving performance of deep learning models with axiomatic
    attribution priors and expected gradients. Nature Machine Intelligence, 3.

    Examples
    --------
    >>> import numpy as np, torch
    >>> from sklearn_xai.neural import GradientSHAPExplainer
    >>> model = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.GELU(), torch.nn.Linear(8, 1))
    >>> X = np.random.default_rng(0).normal(size=(50, 3))
    >>> explanation = GradientSHAPExplainer(model).fit(X).explain(X[:5])
    >>> explanation.values.shape, explanation.standard_errors.shape
    ((5, 3), (5, 3))
    """

    _method = "Gradient SHAP"

    def __init__(
        self,
        estimator: Any,
        *,
        n_samples: int = 200,
        max_background: int | str | None = "auto",
        response_method: str = "auto",
        output: Any = None,
        top_k: int | None = None,
        class_names: Any = None,
        feature_groups: Any = None,
        channels: str = "auto",
        batch_size: int | str = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
        progress: bool | str = "auto",
    ) -> None:
        self.estimator = estimator
        self.n_samples = n_samples
        self.max_background = max_background
        self.response_method = response_method
        self.output = output
        self.top_k = top_k
        self.class_names = class_names
        self.feature_groups = feature_groups
        self.channels = channels
        self.batch_size = batch_size
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def _draw_terms(self, weights: Array, rng: np.random.Generator) -> dict[str, Array]:
        check_count("n_samples", self.n_samples)
        n_pieces = -(-self.n_samples // (2 * len(weights)))
        origins, pieces = np.divmod(np.arange(len(weights) * n_pieces), n_pieces)
        # Across background rows, the points cover each piece evenly: a Latin hypercube.
        slots = rng.permuted(np.tile(origins.reshape(-1, n_pieces, 1), 2), axis=0).reshape(-1, 2)
        within = (slots + rng.random(slots.shape)) / len(weights)
        self.n_samples_ = slots.size
        fractions = (pieces[:, None] + within) / n_pieces
        return {"weights": weights[origins] / n_pieces, "origins": origins, "fractions": fractions}

    def _average_over(self, references: Array) -> Average:
        return _PathAverage(self._network, references, **self._terms)


@dataclass(frozen=True, eq=False)
class _PathAverage(Average):
    """A term is one piece of one line, with two points whose difference tells the error."""

    origins: Array
    """(n_terms,): the background row where the line starts."""
    fractions: Array
    """(n_terms, 2): how far along the line the points are."""

    @property
    def terms_per_batch(self) -> int:
        return max(self.network.batch_size // 2, 1)

    def worker(self) -> Callable[[Batch], Sums]:
        return self._sum

    def _sum(self, batch: Batch) -> Sums:
        network, ops, ones = self.network, self.network.framework, (1,) * (batch.inputs.ndim - 1)
        fractions = self.fractions[batch.terms]
        columns = batch.columns.repeat(fractions.size, axis=0)
        # Optimising takes a moment, which only full batches of images repay.
        is_heavy = batch.inputs.ndim > 3 and len(columns) * network.largest > TASK_CELLS / 4
        with network.in_evaluation_mode():
            origins = network.tensor(self.references[self.origins[batch.terms]])
            weights = self.weights[batch.terms].reshape(-1, *ones) / 2
            others = fractions.reshape(-1, 2, *ones), weights, *seeds(columns, network.n_columns)
            tensors = [network.tensor(batch.inputs), origins]
            tensors += [ops.tensor(each, like=origins) for each in others]
            if is_heavy and columns.shape[1] <= _MOST_OPTIMISED_OUTPUTS:
                sums = ops.run_optimised(_sums_along_lines, network, *tensors)
            else:
                sums = _sums_along_lines(network, *tensors)
        return tuple(map(ops.to_numpy, sums))


def _sums_along_lines(
    network: Network,
    inputs: Tensor,
    origins: Tensor,
    fractions: Tensor,
    weights: Tensor,
    *seeds: Tensor,
) -> tuple[Tensor, Tensor]:
    """The values and their variances, with a last axis for the outputs that the `seeds` mark."""
    ops, steps = network.framework, inputs[:, None] - origins
    points = fractions * steps[:, :, None]
    points += origins[:, None]
    with ops.recording() as recording:
        flat = recording.watch(network.arranged(ops.reshape(points, (-1, *inputs.shape[1:]))))
        output = network(flat)
    steps *= weights
    values, variances = [], []
    for seed in seeds:
        (gradient,) = backward(recording, output, seed, [flat], "its input")
        gradient = ops.reshape(gradient, points.shape)
        first, second = gradient[:, :, 0], gradient[:, :, 1]
        values.append(network.by_cell(ops.sum((first + second) * steps, 1)))
        differences = network.by_cell((first - second) * steps)
        variances.append(ops.sum(differences * differences, 1))
    return ops.stack(values, -1), ops.stack(variances, -1)
