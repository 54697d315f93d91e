"""What every reader tells about one fitted tree model."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sklearn_xai._errors import UnsupportedModelError
from sklearn_xai._trees.ensemble import Ensemble
from sklearn_xai._typing import Array, Rows


class TreeReader(ABC):
    """A fitted tree model, seen as `link(sum of leaves)`.

    Making a reader is cheap, never changes the model, and works also where `read` must refuse,
    so that the margin and its name do not depend on the route. Readers can be pickled.
    """

    scale: str
    """The margin's name, such as "log-odds", "probability" or "log of prediction"."""

    link: Callable[[Array], Array] | None
    """From the margin to a classifier's probabilities, an outlier detector's `score_samples` or
    another model's `predict`, both 2-D. None where they are the margin itself.

    Probabilities have the columns of `predict_proba`, with several targets' side by side.
    """

    is_slow: bool = False
    """Whether reading the trees and predicting a few thousand rows by them beats the library."""

    objective: str = ""
    """A boosting library's own name for the loss that the model was trained on."""

    sums_in_library: bool = False
    """Whether the library's `decision_function` adds up the trees that the margin averages."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @abstractmethod
    def margin(self, X: Rows) -> Array:
        """The library's own prediction on the additive scale, (n_rows, n_outputs)."""

    @abstractmethod
    def read(self) -> Ensemble:
        """The trees that add up to `margin`. Raises `UnsupportedModelError` if none do."""

    @abstractmethod
    def encode(self, X: Rows) -> Rows:
        """The float array or CSR matrix that the splits see, one column per column of `X`.

        It rounds, recodes and refuses values as the library's own prediction does, and never
        changes `X`.
        """


@contextmanager
def parsing() -> Iterator[None]:
    """Turn a failure to export or parse a model into `UnsupportedModelError`.

    The libraries change their formats between releases, and the model can still predict.
    """
    try:
        yield
    except (UnsupportedModelError, MemoryError):
        raise
    except Exception as error:
        raise UnsupportedModelError(
            f"this version of its library stores it in an unknown format ({error!r:.100})"
        ) from error


def as_columns(prediction: Any) -> Array:
    """A prediction as float64 (n_rows, n_outputs), with several targets' side by side."""
    if isinstance(prediction, list):
        prediction = np.hstack(prediction)
    columns = np.asarray(prediction, dtype=np.float64)
    return columns[:, None] if columns.ndim == 1 else columns


def is_from(model: Any, library: str, name: str) -> bool:
    """Test for a class of an optional library without importing the library."""
    return isinstance(model, getattr(sys.modules.get(library), name, ()))
