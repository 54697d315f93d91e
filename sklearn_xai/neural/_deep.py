"""Deep SHAP: DeepLIFT's rescale rule, averaged over a background."""

from typing import Any

import numpy as np

from sklearn_xai._utils.types import Array
from sklearn_xai.neural._averaging import Average
from sklearn_xai.neural._background import BackgroundExplainer
from sklearn_xai.neural._deeplift import DeepLiftAverage


class DeepSHAPExplainer(BackgroundExplainer):
    """DeepLIFT's approximation of a network's Shapley values, for tables and images.

    The values add up to f(x) − mean f(background), which is checked for every row. The model may
    use modules or functions, reuse them and work in place. An operation without a rule is named
    in an error; `GradientSHAPExplainer` takes such models. Token ids and category codes that go
    through an embedding get one value each.

    Parameters
    ----------
    estimator : torch.nn.Module, Keras model or function of tensors
        The trained network. It is left as it is.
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
        How many pairs of an input and a background row are worked on at once.
    n_jobs : int, optional
        How many batches run side by side.
    random_state : int, RandomState or None, default=0
        Fixes the background sample.
    progress : bool or "auto", default="auto"
        Whether to show a progress bar.

    References
    ----------
    Shrikumar, A., Greenside, P. and Kundaje, A. (2017). Learning important features through
    propagating activation differences. ICML.

    Lundberg, S. M. and Lee, S.-I. (2017). A unified approach to interpreting model predictions.
    NeurIPS.

    Examples
    --------
    >>> import numpy as np, torch
    >>> from sklearn_xai.neural import DeepSHAPExplainer
    >>> model = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.ReLU(), torch.nn.Linear(8, 1))
    >>> X = np.random.default_rng(0).normal(size=(50, 3))
    >>> explanation = DeepSHAPExplainer(model).fit(X).explain(X[:5])
    >>> total = explanation.base_values + explanation.values.sum(axis=1)
    >>> np.allclose(total, explanation.predictions, atol=1e-5)
    True
    """

    _method = "Deep SHAP"

    def __init__(
        self,
        estimator: Any,
        *,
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
        return {"weights": weights}

    def _average_over(self, references: Array) -> Average:
        return DeepLiftAverage(self._network, references, **self._terms)
