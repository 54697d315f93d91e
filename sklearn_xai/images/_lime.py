"""LIME over superpixels."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from sklearn_xai._data.validation import check_count
from sklearn_xai._surrogate.masks import Neighbourhood, all_masks, proximity
from sklearn_xai._utils.types import Array
from sklearn_xai.images._base import Design, SuperpixelExplainer

_LEAST_SAMPLES_PER_SEGMENT = 2


class ImageLIMEExplainer(SuperpixelExplainer):
    """The weights of a linear model of which superpixels are shown, for any model on images.

    Each superpixel is hidden with probability one half, and a sample counts the more, the more of
    the image it shows. `values` has shape (n, height, width), and `segment_values` the weights.

    Parameters
    ----------
    estimator : model or function
        Takes a batch of images as they are given here: a function of arrays, a scikit-learn
        estimator (fitted or not), a PyTorch module, or a Keras model.
    n_samples : int, default=1000
        How many masked images the model is asked about, per image. If there are no more masks than
        that, each is used once, and the weights are exact.
    kernel_width : float, default=0.25
        The width of the samples' Gaussian weight, on the cosine distance between masks.
    max_features : int, optional
        Keep only this many superpixels, by forward selection.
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
    Ribeiro, M. T., Singh, S. and Guestrin, C. (2016). "Why should I trust you?": Explaining the
    predictions of any classifier. KDD.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_xai.images import ImageLIMEExplainer
    >>> def top_left(batch):
    ...     return batch[:, :4, :4].mean(axis=(1, 2))
    >>> images = np.ones((1, 8, 8))
    >>> explainer = ImageLIMEExplainer(top_left, segmentation="grid", n_segments=4, fill=0)
    >>> abs(explainer.fit(images).explain(images).segment_values(0)).round(3)
    array([1., 0., 0., 0.])
    """

    _method = "LIME"

    def __init__(
        self,
        estimator: Any,
        *,
        n_samples: int = 1000,
        kernel_width: float = 0.25,
        max_features: int | None = None,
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
        self.n_samples = n_samples
        self.kernel_width = kernel_width
        self.max_features = max_features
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
        check_count("n_samples", self.n_samples, least=2)
        check_count("max_features", self.max_features, also=[None])
        check_scalar(self.kernel_width, "kernel_width", Real, min_val=0.02)
        super()._prepare(images, weights, rng)

    def _design(self, n_segments: int, rng: np.random.Generator) -> Design:
        is_exact = 2**n_segments <= self.n_samples
        if is_exact:
            masks = all_masks(n_segments)
        elif self.n_samples < _LEAST_SAMPLES_PER_SEGMENT * n_segments:
            raise ValueError(
                f"n_samples={self.n_samples} is too few for an image's {n_segments} superpixels. "
                f"Use at least {_LEAST_SAMPLES_PER_SEGMENT * n_segments}, or fewer superpixels."
            )
        else:
            masks = rng.random((self.n_samples, n_segments)) < 0.5
            masks[0] = True
        weights = proximity(masks.mean(axis=1), self.kernel_width)
        return Neighbourhood(masks, weights, self.max_features, is_exact)
