"""Turning what users pass into a batch of images, and finding their colour axis."""

from typing import Any

import numpy as np

from sklearn_xai._data.validation import check_option
from sklearn_xai._utils.types import Array

_MOST_COLOURS = 4


def from_tensor(X: Any) -> Any:
    """A tensor as an array, and anything else as it is. A framework's data set is refused."""
    if any(kind.__module__.startswith("tensorflow.python.data") for kind in type(X).__mro__):
        raise TypeError(
            "Got a tf.data.Dataset, but the inputs must be in one array or tensor. For batches of "
            "(inputs, labels), pass np.concatenate([batch[0] for batch in dataset])."
        )
    if type(X).__module__.startswith("tensorflow") and hasattr(X, "numpy"):
        return np.asarray(X, np.float32 if X.dtype.is_floating and X.dtype.size < 4 else None)
    if any(kind.__module__.startswith("torch.utils.data") for kind in type(X).__mro__):
        raise TypeError(
            f"Got a {type(X).__name__}, but the inputs must be in one array or tensor. For a "
            "DataLoader of (inputs, labels), pass torch.cat([batch[0] for batch in loader]); for "
            "a Dataset, torch.stack([item[0] for item in dataset])."
        )
    if not hasattr(X, "detach"):
        return X
    X = X.detach().cpu().to_dense()
    return (X.float() if X.is_floating_point() and X.element_size() < 4 else X).numpy()


def as_images(X: Any) -> Array:
    """An array, a tensor or a list of images as one finite array, without a copy if possible."""
    if isinstance(X, list | tuple):
        try:
            X = [np.asarray(from_tensor(image)) for image in X]
        except ValueError as error:
            raise ValueError(
                "X must be a list of images. Of pairs (image, label), pass the images only."
            ) from error
        if len(shapes := {image.shape for image in X}) > 1:
            raise ValueError(f"The images have the shapes {sorted(shapes)}. Resize them to one.")
    images = np.asarray(from_tensor(X))
    if images.dtype.kind not in "biuf":
        raise TypeError(
            "X must be an array, a tensor or a list of images that hold numbers; got "
            f"{type(X).__name__} of dtype {images.dtype}."
        )
    if images.ndim < 3 or 0 in images.shape[1:]:
        raise ValueError(
            "X must be a batch of images, (n, height, width) with or without a colour axis; got "
            f"shape {images.shape}. For a single image, pass image[None]."
        )
    check_finite(images)
    return images


def check_finite(values: Array) -> None:
    """Refuse NaN and infinity, and name the first item that holds one."""
    if values.size and not np.isfinite([values.min(), values.max()]).all():
        bad = ~np.isfinite(values).reshape(len(values), -1).all(axis=1)
        raise ValueError(f"X holds NaN or infinity, first in X[{bad.argmax()}]. Fill those values.")


def check_planar(images: Array) -> None:
    """Refuse what is not a batch of pictures with a height and a width."""
    shape = images.shape
    if images.ndim > 4:
        raise ValueError(f"X has shape {shape}, but this method takes 2-D images only.")
    if images.ndim == 3 and shape[2] <= _MOST_COLOURS < shape[1]:
        raise ValueError(
            f"X has shape {shape}, which looks like one colour image, not a batch. Pass X[None]."
        )


def find_channel_axis(images: Array, channels: str, in_doubt: int) -> int | None:
    """The colour axis: 1, -1, or None if there is none. "auto" takes the one short axis."""
    check_option("channels", channels, ["auto", "first", "last"])
    if images.ndim == 3:
        return None
    if channels != "auto":
        return 1 if channels == "first" else -1
    first, last = images.shape[1], images.shape[-1]
    if (first <= _MOST_COLOURS) == (last <= _MOST_COLOURS):
        return in_doubt
    return 1 if first < last else -1


def plane_shape(shape: tuple[int, ...], channel_axis: int | None) -> tuple[int, ...]:
    """The height and width of an image of this shape."""
    return shape if channel_axis is None else shape[1:] if channel_axis == 1 else shape[:-1]


def colours_last(images: Array, channel_axis: int | None) -> Array:
    """A view of shape (n, height, width, colours)."""
    return images[..., None] if channel_axis is None else np.moveaxis(images, channel_axis, -1)
