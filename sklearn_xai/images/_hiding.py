"""Hiding superpixels, and asking the model about the images that this makes."""

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt
from typing import Any, NamedTuple, Self

import numpy as np

from sklearn_xai._data.images import colours_last
from sklearn_xai._utils.compile import kernel
from sklearn_xai._utils.types import Array

_NAMES = ("mean", "grey", "blur", "segment_mean")


@dataclass(frozen=True, eq=False)
class Filler:
    """Calling it gives an image with every superpixel hidden."""

    fill: str | Array
    """A way to fill that depends on the image, or a value for each colour."""
    channel_axis: int | None

    @classmethod
    def of(cls, fill: Any, images: Array, weights: Array | None, channel_axis: int | None) -> Self:
        pixels = colours_last(images, channel_axis)
        n_colours = pixels.shape[-1]
        if not isinstance(fill, str):
            return cls(_checked_colour(fill, n_colours, images.dtype), channel_axis)
        if fill == "mean":
            means = pixels.mean(axis=(1, 2), dtype=np.float64)
            return cls(np.average(means, axis=0, weights=weights), channel_axis)
        if fill in ("grey", "gray"):
            return cls(np.full(n_colours, _grey(images)), channel_axis)
        if fill not in _NAMES:
            raise ValueError(f"fill must be one of {_NAMES}, a number or a colour; got {fill!r}.")
        return cls(fill, channel_axis)

    def __call__(self, image: Array, segments: Array) -> Array:
        pixels = colours_last(image[None], self.channel_axis)[0]
        if isinstance(self.fill, np.ndarray):
            values = self.fill
        elif self.fill == "blur":
            from scipy.ndimage import gaussian_filter

            values = gaussian_filter(
                pixels.astype(np.float32), (sqrt(segments.size) / 10,) * 2 + (0,)
            )
        else:
            labels = segments.ravel()
            sums = [np.bincount(labels, colour) for colour in pixels.reshape(len(labels), -1).T]
            values = (sums / np.bincount(labels)).T[segments]
        hidden = np.empty(image.shape, image.dtype)
        is_whole = image.dtype.kind != "f"
        colours_last(hidden[None], self.channel_axis)[0] = np.rint(values) if is_whole else values
        return hidden


def _grey(images: Array) -> float:
    """The middle of the range that the pixels seem to be on. Standardised ones centre on 0."""
    if images.min() < 0:
        return 0.0
    if images.dtype == np.uint8:
        return 128.0
    return next((top / 2 for top in (1, 255) if images.max() <= top), float(images.max()) / 2)


def _checked_colour(fill: Any, n_colours: int, dtype: np.dtype) -> Array:
    colour = np.asarray(fill)
    is_numeric = colour.dtype.kind in "biuf" and np.isfinite(colour).all()
    if not is_numeric or colour.shape not in ((), (n_colours,)):
        raise ValueError(
            f"fill must be one of {_NAMES}, a number, or {n_colours} for a colour; got {fill!r}."
        )
    if dtype.kind != "f" and not np.array_equal(colour.astype(dtype), colour):
        raise ValueError(f"fill={fill!r} is not a value of the images' dtype, {dtype}.")
    return colour.astype(np.float64)


class Masking(NamedTuple):
    image: Array
    hidden: Array
    segments: Array
    shown: Array
    """(n, n_segments): which superpixels each masked image keeps."""


@dataclass(frozen=True, eq=False)
class MaskedModel:
    """Calling it gives all the model's columns (n, n_columns) for the images of a `Masking`."""

    predict: Callable[[Array], Array]
    channel_axis: int | None
    batch_size: int
    channels_last: bool = False
    """Whether to store the images' first axis last in memory, as a `Network` may want it."""

    def __call__(self, masking: Masking) -> Array:
        image, hidden, segments, shown = masking
        owners = np.empty(image.shape, dtype=np.int32)
        colours_last(owners[None], self.channel_axis)[0] = segments[..., None]
        if self.channels_last:
            image, hidden, owners = (np.moveaxis(part, 0, -1) for part in (image, hidden, owners))
        # Values are only moved, so one kernel per item size serves every dtype.
        bits = np.dtype(f"u{image.itemsize}")
        sources = np.stack([hidden, image], axis=-1, dtype=image.dtype).view(bits).reshape(-1, 2)
        results = []
        for start in range(0, len(shown), self.batch_size):
            masks = np.ascontiguousarray(shown[start : start + self.batch_size], dtype=np.uint8)
            batch = np.empty((len(masks), image.size), bits)
            _compose(sources, owners.ravel().view(np.uint32), masks, batch)
            batch = batch.view(image.dtype).reshape(-1, *image.shape)
            results.append(self.predict(np.moveaxis(batch, -1, 1) if self.channels_last else batch))
        return np.concatenate(results)


@kernel
def _compose(sources: Array, owners: Array, masks: Array, out: Array) -> None:
    for row in range(len(out)):
        mask, cells = masks[row], out[row]
        for cell in range(len(cells)):
            cells[cell] = sources[cell, mask[owners[cell]]]
