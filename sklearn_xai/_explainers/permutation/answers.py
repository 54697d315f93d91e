"""What one of a model's methods would return for rows with a player shuffled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_xai._data.table import Table
from sklearn_xai._models.outputs import Outputs
from sklearn_xai._models.overwriting.base import Encoded, Overwriter
from sklearn_xai._models.overwriting.structure import model_overwriter, read_overwriter
from sklearn_xai._models.response import Response
from sklearn_xai._typing import Array

METHODS = ("predict", "predict_proba", "decision_function")
_SINGLE_PRECISION_TIES = 1e-5


@dataclass(frozen=True)
class Answers:
    """Answers are (n, n_columns), except that labels are positions in `classes`, (n,)."""

    overwriter: Overwriter
    rows: Encoded
    predictions: Array
    method: str
    own: Array
    """What the method itself returns for the rows as they are."""
    classes: Array | None

    @classmethod
    def of(cls, model: Any, method: str, own: Array, table: Table, may_read: bool) -> "Answers":
        classes = getattr(model, "classes_", None) if method == "predict" else None
        classes = None if classes is None or not len(classes) else np.asarray(classes)

        def through(overwriter: Overwriter) -> "Answers":
            rows = overwriter.encode(table)
            return cls(overwriter, rows, overwriter.predict(rows), method, own, classes)

        # Most classifiers predict their best-scored class. The rows at hand show if this one does.
        sources = [method] if classes is None else [m for m in METHODS[1:] if hasattr(model, m)]
        for source in sources if may_read else []:
            if (fast := read_overwriter(_all_columns(model, source, table), table)) is not None:
                answers = through(fast)
                differs = answers.as_returned(answers.unshuffled) != own
                if classes is None or differs.mean() <= _SINGLE_PRECISION_TIES:
                    return answers
        return through(model_overwriter(_all_columns(model, method, table), table))

    @property
    def unshuffled(self) -> Array:
        return self._from_response(self.predictions)

    def shuffled(self, players: Sequence[Sequence[int]], donors: Array) -> Array:
        """The answers for each player and each of the (r, n) permutations, (p * r, n, ...)."""
        donors = np.broadcast_to(donors, (len(players), *donors.shape))
        response = self.overwriter.swapped(self.rows, self.predictions, players, donors)
        return self._from_response(response.reshape(-1, *self.predictions.shape))

    def as_returned(self, answer: Array) -> Array:
        """One answer in the method's own form."""
        return (answer if self.classes is None else self.classes[answer]).reshape(self.own.shape)

    def _from_response(self, response: Array) -> Array:
        if self.classes is not None:
            return _best_class(response, len(self.classes))
        if self.method == "predict_proba":
            return np.clip(response, 0, 1).astype(np.result_type(self.own, np.float32), copy=False)
        return response


def _all_columns(model: Any, method: str, table: Table) -> Response:
    response = Response.of(model, table.take(slice(2)), method=method)
    return replace(response, outputs=Outputs.of_regressor(response.outputs.n_columns, None, None))


def _best_class(scores: Array, n_classes: int) -> Array:
    """Tied votes go to the first class, whatever rounding has made of them."""
    if n_classes == 2:
        lead = scores[..., 0] if scores.shape[-1] == 1 else scores[..., 1] - scores[..., 0]
        return (lead > 1e-12).astype(np.intp)
    return scores.round(12).argmax(axis=-1)
