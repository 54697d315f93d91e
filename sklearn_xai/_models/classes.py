"""Which classes are explained for an image: named ones, or its own highest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Integral
from typing import Any, Self

import numpy as np

from sklearn_xai._data.validation import check_count
from sklearn_xai._utils.types import Array


@dataclass(frozen=True, eq=False)
class ClassChoice:
    names: Array
    """The label of each of the model's columns."""
    fixed: list[int] | None
    """The columns explained for every image; None for each image's `count` highest."""
    count: int

    @classmethod
    def of(cls, labels: Sequence[Any], class_names: Any, output: Any, top_k: Any) -> Self:
        """`labels` are the model's own, which `class_names` rename. `output` may use either."""
        check_count("top_k", top_k, also=[None])
        if isinstance(class_names, Mapping):
            class_names = [class_names.get(label, str(label)) for label in labels]
        names = list(labels) if class_names is None else np.asarray(class_names).tolist()
        if np.shape(names) != (len(labels),):
            raise ValueError(
                f"class_names must list {len(labels)} names, one for each of the model's "
                f"outputs; got {np.size(names)}."
            )
        if output is None:
            if (top_k or 1) > len(labels):
                raise ValueError(f"top_k={top_k}, but the model has {len(labels)} outputs.")
            return cls(np.array(names), None, top_k or 1)
        if top_k is not None:
            raise ValueError("Give output or top_k, not both.")
        wanted = np.array(output, dtype=object).reshape(-1)
        if not len(wanted):
            raise ValueError("output is empty. Name a class, or pass None for the predicted one.")
        fixed = [_find(key, names, list(labels)) for key in wanted]
        return cls(np.array(names), fixed, len(fixed))

    def columns(self, predictions: Array) -> Array:
        """From the model's columns (n, n_columns) to the positions of the chosen, (n, count)."""
        if self.fixed is not None:
            return np.tile(self.fixed, (len(predictions), 1))
        return np.argsort(-predictions, axis=1, kind="stable")[:, : self.count]

    def fields(self, predictions: Array, columns: Array) -> dict[str, Array]:
        """The `outputs` and `predictions` of an explanation."""
        chosen = np.take_along_axis(predictions, columns, axis=1)
        return {"outputs": self.names[columns], "predictions": chosen}

    @property
    def slot_names(self) -> list[Any]:
        """What each of the `count` positions is called, for all images alike."""
        if self.fixed is not None:
            return self.names[self.fixed].tolist()
        return [f"top{rank + 1}" for rank in range(self.count)]


def _find(key: Any, names: list[Any], labels: list[Any]) -> int:
    for known in (names, labels):
        if key in known:
            return known.index(key)
    if labels == ["prediction"] and key == 0:  # A regressor's only target, by position.
        return 0
    close = [] if isinstance(key, Integral) else get_close_matches(str(key), map(str, names), n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"They begin {names[:10]}."
    raise ValueError(f"output names {key!r}, which is not among the {len(names)} classes. {hint}")
