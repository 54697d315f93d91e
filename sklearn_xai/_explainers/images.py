"""The contract of every explainer of images."""

from abc import ABC, abstractmethod
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted

from sklearn_xai._data.images import as_images, find_channel_axis, from_tensor
from sklearn_xai._data.validation import as_weights, check_count, check_option, check_weights
from sklearn_xai._explainers.meta import ModelProxy
from sklearn_xai._models.classes import ClassChoice
from sklearn_xai._models.network import Network
from sklearn_xai._models.registry import is_keras, is_torch_module
from sklearn_xai._models.wrappers import unwrap_frozen
from sklearn_xai._results.explanation import column_names
from sklearn_xai._results.images import ImageExplanation
from sklearn_xai._utils.jobs import Workers
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.memory import check_fits
from sklearn_xai._utils.storage import stored_as_dict
from sklearn_xai._utils.types import Array


class ImageExplainer(TransformerMixin, ModelProxy, ABC):
    """`fit` takes a batch of images, and `transform` turns images into flattened maps.

    A method implements `_load_model`, `_prepare`, `_map_shape` and `_explain`.
    """

    response_method: str
    output: Any
    top_k: int | None
    class_names: Any
    channels: str
    batch_size: Any
    n_jobs: int | None
    progress: bool | str

    _method: ClassVar[str]
    _needs_a_class: ClassVar[bool] = False
    """Whether the map shows evidence for a class, so that one output is taken for a logit."""
    _choice = stored_as_dict(ClassChoice)
    _network_fields: dict[str, Any] | None
    """What `fit` has found out about a network; None for any other."""
    _scale: str

    @abstractmethod
    def _load_model(self, X: Any, images: Array, y: Any, params: dict[str, Any]) -> list[Any]:
        """Set `estimator_` and `_scale`, and return the labels of the model's columns."""

    @abstractmethod
    def _prepare(self, images: Array, weights: Array | None, rng: np.random.Generator) -> None:
        """Check the method's own parameters, and fix all draws."""

    @abstractmethod
    def _explain(self, images: Array) -> dict[str, Any]:
        """The fields of an explanation of one or more images, each with its class axis."""

    @property
    def _map_shape(self) -> tuple[int, ...]:
        """The shape of the values for one image and one class."""
        return self.image_shape_

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> Self:
        """Take the background, and learn the images' shape and the model's classes.

        Parameters
        ----------
        X : array, tensor or list of shape (n_images, image_shape)
            Images as the model takes them, and an unfitted model's training set.
        y : array-like, optional
            Needed to fit the model. It tells whether a network with one output classifies.
        sample_weight : array-like of shape (n_images,), optional
            Weights the model's fit and the background.
        **params
            For the model's `fit`.

        Returns
        -------
        self
        """
        check_option("progress", self.progress, ["auto", True, False])
        check_count("batch_size", self.batch_size, also=["auto"])
        images = self._checked_for_fit(X)
        check_consistent_length(images, y)
        weights = as_weights(sample_weight, len(images))
        params = self._route(self.estimator, check_weights(sample_weight, len(images)), params)[0]
        model = unwrap_frozen(self.estimator)
        usual_axis = 1 if is_torch_module(model) and not is_keras(model) else -1

        with self._fitting() as new:
            new.channel_axis_ = find_channel_axis(images, self.channels, usual_axis)
            new.image_shape_, new.n_features_in_ = images.shape[1:], images[0].size
            labels = new._load_model(X, images, y, params)
            new._choice = ClassChoice.of(labels, self.class_names, self.output, self.top_k)
            seed = check_random_state(getattr(self, "random_state", 0)).randint(2**31)
            new._prepare(images, weights, np.random.default_rng(seed))
        return self

    def transform(self, X: Any) -> Array:
        """Turn images into attributions.

        Returns
        -------
        ndarray of shape (n_images, n_values)
            The `values` of `explain`, flattened.
        """
        return self._flat_values(X)

    def explain(self, X: Any) -> Any:
        """Attributions in the shape of the images, with the classes that they explain.

        Returns
        -------
        ImageExplanation
        """
        images = self._checked_images(X)
        return self._explanation(images, self._explain(images) if len(images) else {})

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of `transform`'s columns: "x3_5" is the value at position (3, 5)."""
        check_is_fitted(self)
        places = product(*(map(str, range(size)) for size in self._map_shape))
        names = ["x" + "_".join(place) for place in places]
        return np.array(column_names(names, self._choice.slot_names), dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.three_d_array = True
        inputs.two_d_array = inputs.allow_nan = inputs.sparse = False
        return tags

    @property
    def _workers(self) -> Workers:
        return Workers(self.n_jobs, self.progress)

    @derived
    def _network(self) -> Network:
        return Network.of(self.estimator_, **self._network_fields or {})

    def _load_network(self, X: Any, sample: Array, y: Any) -> None:
        """Set `estimator_`, `_scale` and the fields of `_network`."""
        self.estimator_ = unwrap_frozen(self.estimator)
        network = Network.probed(self.estimator_, X, sample, self.response_method)
        if network.n_columns == 1 and self._has_two_classes(network, y, sample.ndim > 2):
            network = replace(network, is_binary=True, n_columns=2)
        self._scale = network.scale
        if self.batch_size != "auto":
            network = replace(network, chosen_batch_size=self.batch_size)
        self._network, self._network_fields = network, network.stored_fields

    def _has_two_classes(self, network: Network, y: Any, picks_class: bool) -> bool:
        """Whether a network's one output is a binary classifier's. In doubt, it is not."""
        targets = np.asarray(from_tensor(y))
        are_numbers = targets.dtype.kind in "iuf"
        if are_numbers and not any(np.isin(targets, pair).all() for pair in ([0, 1], [-1, 1])):
            return False
        if self.output is not None:
            return not np.array_equal(self.output, "prediction")
        if self.class_names is not None:
            return len(self.class_names) == 2
        has_hint = y is not None or self.top_k == 2 or network.scale != "model output"
        return picks_class and (has_hint or self._needs_a_class)

    def _flat_values(self, X: Any) -> Array:
        values = self.explain(X).values
        return values.reshape(len(values), prod(values.shape[1:]))

    def _checked_for_fit(self, X: Any) -> Array:
        images = as_images(X)
        if not len(images):
            raise ValueError("X has 0 sample(s), but fit needs at least one image.")
        return images

    def _checked_images(self, X: Any) -> Array:
        check_is_fitted(self)
        images = as_images(X)
        if images.shape[1:] != self.image_shape_:
            is_single = images.shape == self.image_shape_
            raise ValueError(
                f"X has shape {images.shape}, but {type(self).__name__} was fitted on images of "
                f"shape {self.image_shape_}. "
                + ("For a single image, pass image[None]." if is_single else "Fit it on these.")
            )
        shape = len(images), *self._map_shape, self._choice.count
        check_fits(shape, "The maps", "Explain fewer images at a time, or fewer classes.")
        return images

    def _explanation(self, images: Array, fields: dict[str, Any]) -> ImageExplanation:
        count = self._choice.count
        if not len(images):
            fields = self._choice.fields(np.empty((0, count)), np.empty((0, count), dtype=int))
            fields["values"] = np.empty((0, *self._map_shape, count))
        if count == 1:
            for name in set(fields) & set(ImageExplanation._per_output):
                fields[name] = fields[name][..., 0]
        return ImageExplanation(
            data=images,
            channel_axis=self.channel_axis_,
            method=self._method,
            scale=self._scale,
            **fields,
        )
