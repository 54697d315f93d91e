"""Attributions of images, each for its own classes."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from sklearn_xai._results.explanation import Explanation
from sklearn_xai._results.labels import row_positions
from sklearn_xai._utils.storage import exported_by
from sklearn_xai._utils.types import Array


@exported_by("sklearn_xai.images")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ImageExplanation:
    """Attributions in the shape of the images.

    There is an axis L only for several layers, and an axis K only for several classes.
    `explanation[images]` selects by position, slice or mask, and always keeps the first axis.

    Attributes
    ----------
    values : ndarray of shape (n, image_shape[, K]) or (n, height, width[, L][, K])
        One value per input value for the gradient methods and Deep SHAP, and one per pixel for
        Grad-CAM and superpixels. A superpixel's value is shared evenly among its pixels.
    outputs : ndarray of shape (n,) or (n, K)
        The class that each map explains.
    predictions : ndarray of shape (n,) or (n, K)
        The model's output for that class, on `scale`.
    data : ndarray of shape (n, image_shape)
        The images.
    channel_axis : {1, -1, None}
        The axis of `data` that holds the colours; None for grey images without one.
    method : str
        The method that gave the values, such as "Grad-CAM".
    scale : str
        The unit of `predictions`, such as "probability".
    base_values : ndarray of shape (n,) or (n, K), or None
        What the attributions start from; None for methods whose values do not add up.
    standard_errors : ndarray shaped like `values`, or None
        The sampling error of each value; None where nothing was sampled.
    segments : ndarray of shape (n, height, width), or None
        Each pixel's superpixel, numbered from 0.
    fidelity : ndarray of shape (n,) or (n, K), or None
        For LIME, the weighted R² of the surrogate.
    layers : list of str, or None
        For Grad-CAM, the L layers.
    background_size : (int, int) or None
        How many background images were used, of how many given.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_xai.images import ImageSHAPExplainer
    >>> images = np.random.default_rng(0).random((3, 8, 8))
    >>> def top_and_bottom(batch):
    ...     return batch.reshape(-1, 2, 32).mean(axis=2)
    >>> explainer = ImageSHAPExplainer(top_and_bottom, segmentation="grid", n_segments=4, top_k=2)
    >>> explanation = explainer.fit(images).explain(images)
    >>> explanation.values.shape, explanation[0].for_output(1).values.shape
    ((3, 8, 8, 2), (1, 8, 8))
    """

    values: Array
    outputs: Array
    predictions: Array
    data: Array
    channel_axis: int | None
    method: str
    scale: str
    base_values: Array | None = None
    standard_errors: Array | None = None
    segments: Array | None = None
    fidelity: Array | None = None
    layers: list[str] | None = None
    background_size: tuple[int, int] | None = None

    _per_output: ClassVar[tuple[str, ...]] = (
        "values",
        "outputs",
        "predictions",
        "base_values",
        "standard_errors",
        "fidelity",
    )
    """The arrays with the images' axis first and, if there are several classes, theirs last."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, images: Any) -> Self:
        positions = row_positions(images, len(self))
        return self._indexed((*self._per_output, "data", "segments"), positions)

    @property
    def n_outputs(self) -> int:
        """How many classes are explained for each image."""
        return 1 if self.outputs.ndim == 1 else self.outputs.shape[1]

    @property
    def n_layers(self) -> int:
        """How many maps there are for each image and class."""
        return len(self.layers) if self.layers else 1

    def for_output(self, label: Any) -> Self:
        """The explanation of one class, which must be among those of every image."""
        found = self.outputs.reshape(len(self), self.n_outputs) == label
        if not found.any(axis=1).all():
            image = int(found.any(axis=1).argmin())
            raise ValueError(
                f"Image {image} is explained for {self.outputs[image : image + 1].tolist()[0]!r}, "
                f"not for {label!r}. Give the explainer `output=` to have a class for every image."
            )
        return self._of_outputs(found.argmax(axis=1))

    def for_rank(self, rank: int) -> Self:
        """The explanation of each image's class at position `rank`: under `top_k`, 0 is the top."""
        if not 0 <= rank < self.n_outputs:
            raise ValueError(f"rank must be from 0 to {self.n_outputs - 1}; got {rank!r}.")
        return self._of_outputs(np.full(len(self), rank))

    def for_layer(self, name: str) -> Self:
        """The explanation at one of `layers`, without a layer axis."""
        if not self.layers or name not in self.layers:
            raise ValueError(f"There is no layer {name!r}; the layers are {self.layers}.")
        if self.n_layers == 1:
            return self
        values = self.values.take(self.layers.index(name), axis=-self.outputs.ndim)
        return replace(self, values=values, layers=[name])

    def heatmaps(self) -> Array:
        """What plots show, (n, height, width[, L][, K]).

        Colour channels are summed, and a pixel has the value of its whole superpixel.
        """
        n_extra = self.outputs.ndim - 1 + (self.n_layers > 1)
        if self.segments is not None:
            areas = [np.bincount(labels.ravel())[labels] for labels in self.segments]
            return self.values * np.reshape(areas, self.segments.shape + (1,) * n_extra)
        if self.channel_axis is not None and self.values.ndim - n_extra == self.data.ndim:
            return self.values.sum(axis=self.channel_axis % self.data.ndim)
        return self.values

    def segment_values(self, image: int = 0) -> Array:
        """One image's values by superpixel, (n_segments,) or (n_segments, K)."""
        if self.segments is None:
            raise ValueError(f"{self.method} has no superpixels. Use `values` or `heatmaps()`.")
        _, first = np.unique(self.segments[image], return_index=True)
        return self[image].heatmaps().reshape(-1, *self.outputs.shape[1:])[first]

    def to_table(self, axis: int = -1) -> Explanation:
        """For sequences (n, steps, variables), one value for each variable, summed over the steps.

        With `axis=1`, the middle axis is kept instead. The features are named as they are indexed,
        such as "X[:, :, 0]", and their data is the mean over the other axis.
        """
        if self.data.ndim != 3 or self.base_values is None or self.segments is not None:
            raise TypeError(
                "Only the Deep SHAP or Gradient SHAP values of sequences, with shape (n, steps, "
                "variables), make a table. Show an ImageExplanation of images with plots.image."
            )
        if axis not in (1, 2, -1, -2):
            raise ValueError(f"axis must be 1 or 2, the axis of X to keep; got {axis!r}.")
        kept, summed = axis % 3, 3 - axis % 3
        pattern = "X[:, {}, :]" if kept == 1 else "X[:, :, {}]"
        outputs = self.outputs.reshape(len(self), self.n_outputs)
        names = [f"top{rank + 1}" for rank in range(self.n_outputs)]
        return Explanation(
            values=self.values.sum(axis=summed),
            base_values=self.base_values,
            predictions=self.predictions,
            data=self.data.mean(axis=summed),
            feature_names=[pattern.format(i) for i in range(self.data.shape[kept])],
            output_names=outputs[0].tolist() if len(np.unique(outputs, axis=0)) == 1 else names,
            scale=self.scale,
            method=self.method,
            background_size=self.background_size,
        )

    def __repr__(self) -> str:
        shape = f"{len(self):,} image{'s' * (len(self) != 1)} of shape {self.data.shape[1:]}"
        if self.n_outputs > 1:
            shape += f" × {self.n_outputs} classes"
        lines = [f"ImageExplanation: {self.method}, {shape}", f"  scale: {self.scale}"]
        lines.append(f"  explained: {self.outputs[:5].tolist()}" + " ..." * (len(self) > 5))
        if self.layers:
            lines.append(f"  layers: {', '.join(self.layers)}")
        if self.background_size is not None:
            lines.append("  {:,} of {:,} background images".format(*self.background_size))
        return "\n".join(lines)

    def _of_outputs(self, positions: Array) -> Self:
        if self.n_outputs == 1:
            return self
        return self._indexed(self._per_output, (np.arange(len(self)), ..., positions))

    def _indexed(self, names: tuple[str, ...], key: Any) -> Self:
        arrays = {name: getattr(self, name) for name in names}
        return replace(self, **{name: a[key] for name, a in arrays.items() if a is not None})
