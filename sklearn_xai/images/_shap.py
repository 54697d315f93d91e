"""Shapley values of superpixels."""

from typing import Any

import numpy as np

from sklearn_xai._data.validation import check_count
from sklearn_xai._shapley.masks import Coalitions
from sklearn_xai._shapley.plan import least_budget
from sklearn_xai._utils.types import Array
from sklearn_xai.images._base import Design, SuperpixelExplainer


class ImageSHAPExplainer(SuperpixelExplainer):
    """The Shapley values of an image's superpixels, for any model on images.

    They add up to the model's output minus its output with every superpixel hidden, which is the
    base value. `values` has shape (n, height, width), and `segment_values` one per superpixel.

    Parameters
    ----------
    estimator : model or function
        Takes a batch of images as they are given here: a function of arrays, a scikit-learn
        estimator (fitted or not), a PyTorch module, or a Keras model.
    max_evals : int, default=1000
        The most masked images that the model is asked about, per image. If there are no more
        masks than that, the values are exact.
    segmentation : {"slic", "quickshift", "felzenszwalb", "grid"}, function or array, default="slic"
        A function gets one image, with its colours last, and returns integer labels of shape
        (height, width). An array holds such labels for all images.
    n_segments : int or "auto", default="auto"
        About how many superpixels to make: by default 25 for 32 × 32, and 66 for 224 × 224.
    fill : {"mean", "grey", "blur", "segment_mean"}, number or colour, default="mean"
        What a hidden superpixel shows. "mean" is the mean colour of the images given to `fit`.
    response_method : str, default="auto"
        The scale: the first there is of `predict_proba`, `decision_function`, `score_samples` and
        `predict`. For a neural network, "predict_proba" turns logits into probabilities.
    output : class, list of classes or None, default=None
        By label or name. By default each image's predicted class.
    top_k : int, optional
        Explain each image's k highest classes.
    class_names : list or dict, optional
        A name for each of the model's classes.
    channels : {"auto", "first", "last"}, default="auto"
        Where the images' colour axis is.
    batch_size : int or "auto", default="auto"
        How many images the model gets at once.
    n_jobs : int, optional
        How many batches run side by side.
    random_state : int, RandomState or None, default=0
        Fixes the masks.
    progress : bool or "auto", default="auto"
        Whether to show a progress bar.

    References
    ----------
    Lundberg, S. M. and Lee, S.-I. (2017). A unified approach to interpreting model predictions.
    NeurIPS.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_xai.images import ImageSHAPExplainer
    >>> def both_top_corners(batch):
    ...     return batch[:, 0, 0] * batch[:, 0, -1]
    >>> images = np.ones((1, 8, 8))
    >>> explainer = ImageSHAPExplainer(both_top_corners, segmentation="grid", n_segments=4, fill=0)
    >>> abs(explainer.fit(images).explain(images).segment_values(0)).round(3)
    array([0.5, 0.5, 0. , 0. ])
    """

    _method = "SHAP"

    def __init__(
        self,
        estimator: Any,
        *,
        max_evals: int = 1000,
        segmentation: Any = "slic",
        n_segments: int | str = "auto",
        fill: Any = "mean",
        response_method: str = "auto",
        output: Any = None,
        top_k: int | None = None,
        class_names: Any = None,
        channels: str = "auto",
        batch_size: int | str = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
        progress: bool | str = "auto",
    ) -> None:
        self.estimator = estimator
        self.max_evals = max_evals
        self.segmentation = segmentation
        self.n_segments = n_segments
        self.fill = fill
        self.response_method = response_method
        self.output = output
        self.top_k = top_k
        self.class_names = class_names
        self.channels = channels
        self.batch_size = batch_size
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progress = progress

    def _prepare(self, images: Array, weights: Array | None, rng: np.random.Generator) -> None:
        check_count("max_evals", self.max_evals, least=2)
        super()._prepare(images, weights, rng)

    def _design(self, n_segments: int, rng: np.random.Generator) -> Design:
        if self.max_evals < (least := least_budget(n_segments, 1) + 2):
            raise ValueError(
                f"max_evals={self.max_evals} is too few for an image's {n_segments} superpixels. "
                f"Use at least {least}, or fewer superpixels."
            )
        return Coalitions(n_segments, self.max_evals - 2, int(rng.integers(2**31)))
