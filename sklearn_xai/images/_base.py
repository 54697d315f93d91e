"""What the explainers over superpixels share."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any, Protocol

import numpy as np

from sklearn_xai._data.arrays import DenseTable
from sklearn_xai._data.images import as_images, check_planar, from_tensor, plane_shape
from sklearn_xai._explainers.images import ImageExplainer
from sklearn_xai._models.frameworks.finding import is_network
from sklearn_xai._models.outputs import Outputs
from sklearn_xai._models.response import Response
from sklearn_xai._models.wrappers import as_model, unwrap_frozen
from sklearn_xai._results.images import ImageExplanation
from sklearn_xai._utils.batches import CACHE_CELLS, batch_size, gather
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.storage import stored_as_dict
from sklearn_xai._utils.types import Array
from sklearn_xai.images._hiding import Filler, MaskedModel, Masking
from sklearn_xai.images._segments import Segmenter, as_labels

_BATCHES_PER_TASK = 4
_MOST_SEGMENTS = 2000


class Design(Protocol):
    """The masks for one number of superpixels, and how their predictions become values."""

    @property
    def masks(self) -> Array:
        """(n_masks, n_segments). The first shows the whole image."""

    def solve(self, predictions: Array) -> dict[str, Array]:
        """From (n_masks, K) to the fields of one image, with `values` (n_segments, K)."""


class SuperpixelExplainer(ImageExplainer):
    """Asks any model about images in which some superpixels are hidden."""

    segmentation: Any
    n_segments: int | str
    fill: Any

    _segmenter = stored_as_dict(Segmenter)
    _filler = stored_as_dict(Filler)
    _is_flat: bool

    @abstractmethod
    def _design(self, n_segments: int, rng: np.random.Generator) -> Design: ...

    def explain(self, X: Any, segments: Any = None) -> ImageExplanation:
        """Attributions in the shape of the images, with the classes that they explain.

        Parameters
        ----------
        X : array, tensor or list of shape (n_images, image_shape)
        segments : array of shape (n_images, height, width), optional
            Each image's own integer labels, in place of `segmentation`.

        Returns
        -------
        ImageExplanation
        """
        images = self._checked_images(X)
        if segments is not None:
            if len(segments) != len(images):
                raise ValueError(
                    f"segments must hold labels for each of the {len(images)} images; got "
                    f"{len(segments)}. For one set that serves all, use segmentation=."
                )
            segments = np.array([as_labels(labels, self._map_shape) for labels in segments])
        return self._explanation(images, self._explain(images, segments) if len(images) else {})

    @property
    def _map_shape(self) -> tuple[int, ...]:
        return plane_shape(self.image_shape_, self.channel_axis_)

    def _load_model(self, X: Any, images: Array, y: Any, params: dict[str, Any]) -> list[Any]:
        check_planar(images)
        self._dtype, self._is_flat = images.dtype, False
        if is_network(unwrap_frozen(self.estimator)):
            self._load_network(X, images, y)
            return self._network.labels
        self.estimator_ = self._fitted_model(images, from_tensor(y), params)
        self._network_fields = None
        self._is_flat = getattr(as_model(self.estimator_), "n_features_in_", None) == images[0].size
        self._observe(images[:2].copy())
        self._scale = self._response.scale
        return self._response.outputs.names

    def _observe(self, sample: Array) -> None:
        """Call a model that is no network, and keep what `_masked_model` is made from."""
        model, table = as_model(self.estimator_), DenseTable(self._model_input(sample))
        response = Response.of(model, table, method=self.response_method)
        self._response_method, self._observed = response.method, response.observed
        self._batch_size = self.batch_size

    @derived
    def _response(self) -> Response:
        """An image's predicted class may be the negative one, which a table would leave out."""
        model, no_rows = as_model(self.estimator_), DenseTable(np.empty((0, self.n_features_in_)))
        method, observed = self._response_method, self._observed
        make = partial(Response.of, model, no_rows, method=method, observed=observed)
        response = make()
        classes: Any = getattr(model, "classes_", ())
        if np.shape(classes) != (2,) or response.n_outputs != 1:
            return response
        negative = make(output=classes[0]).outputs
        both = Outputs([*negative.chosen, *response.outputs.chosen], negative.n_columns)
        return replace(response, outputs=both)

    @derived
    def _masked_model(self) -> MaskedModel:
        if self._network_fields is not None:
            network, axis = self._network, self.channel_axis_
            size = network.batch_size
            return MaskedModel(network.predict_in_bulk, axis, size, network.channels_last)
        predict = partial(_on_flat, self._response) if self._is_flat else self._response
        size = self._batch_size
        if size == "auto":
            size = batch_size(self.n_features_in_, 4 * CACHE_CELLS, least=8)
        return MaskedModel(predict, self.channel_axis_, size)

    def _model_input(self, X: Any) -> Array:
        images = as_images(X)
        return images.reshape(len(images), -1) if self._is_flat else images

    def _prepare(self, images: Array, weights: Array | None, rng: np.random.Generator) -> None:
        axis = self.channel_axis_
        self._segmenter = Segmenter.of(self.segmentation, self.n_segments, self._map_shape, axis)
        self._filler = Filler.of(self.fill, images, weights, axis)
        self._seed = int(rng.integers(2**31))

    def _explain(self, images: Array, segments: Array | None = None) -> dict[str, Any]:
        if (images.dtype.kind == "f") != (self._dtype.kind == "f"):
            raise ValueError(
                f"X has dtype {images.dtype}, but the images of fit had {self._dtype}, and "
                "their units may differ. Give both the same dtype."
            )
        workers = self._workers
        if segments is None:
            labels = workers.map(self._segmenter, images, len(images), label="Superpixels")
            segments = np.array(list(labels))
        counts = (segments.max(axis=(1, 2)) + 1).tolist()
        designs = {count: self._checked_design(count) for count in set(counts)}
        most = self._masked_model.batch_size * _BATCHES_PER_TASK
        blocks = {count: workers.blocks(len(designs[count].masks), most) for count in designs}

        def maskings() -> Iterator[Masking]:
            for image, labels, count in zip(images, segments, counts, strict=True):
                hidden = self._filler(image, labels)
                for block in blocks[count]:
                    yield Masking(image, hidden, labels, designs[count].masks[block])

        results = workers.map(
            self._masked_model,
            maskings(),
            sum(len(blocks[count]) for count in counts),
            label=self._method,
            calls_model=True,
        )
        solved = (
            self._solve(designs[count], labels, islice(results, len(blocks[count])))
            for labels, count in zip(segments, counts, strict=True)
        )
        fields = gather([slice(i, i + 1) for i in range(len(images))], solved)
        next(results, None)  # Lets the workers and the progress bar finish.
        return {**fields, "segments": segments}

    def _checked_design(self, count: int) -> Design:
        if count > _MOST_SEGMENTS:
            raise ValueError(
                f"An image has {count:,} superpixels, but at most {_MOST_SEGMENTS:,} can be "
                "explained. Use fewer, or sklearn_xai.neural for a value per pixel."
            )
        return self._design(count, np.random.default_rng([self._seed, count]))

    def _solve(self, design: Design, labels: Array, blocks: Iterator[Array]) -> dict[str, Array]:
        """One image's fields, each with a leading axis of length 1."""
        first = next(blocks)
        columns = self._choice.columns(first[:1])
        fields = design.solve(
            np.concatenate([part[:, columns[0]] for part in chain([first], blocks)])
        )
        areas = np.bincount(labels.ravel())[:, None]
        for name in {"values", "standard_errors"} & set(fields):
            fields[name] = (fields[name] / areas)[labels]
        fields = {name: array[None] for name, array in fields.items()}
        return fields | self._choice.fields(first[:1], columns)


def _on_flat(response: Response, images: Array) -> Array:
    return response(images.reshape(len(images), -1))
