"""What one of a model's methods would return for rows with a player shuffled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy.stats import rankdata

from sklearn_xai._compile import kernel
from sklearn_xai._data.table import Table
from sklearn_xai._models.mixing import trial_rows
from sklearn_xai._models.outputs import Outputs
from sklearn_xai._models.overwriting.base import Encoded, Overwriter
from sklearn_xai._models.overwriting.structure import (
    StructureOverwriter,
    model_overwriter,
    read_others,
    read_terms,
)
from sklearn_xai._models.response import Response
from sklearn_xai._models.wrappers import overrides, unwrap
from sklearn_xai._trees.ensemble import Ensemble
from sklearn_xai._trees.links import BothClasses, Link, Posterior, Sigmoid, Softmax
from sklearn_xai._typing import Array

METHODS = ("predict", "predict_proba", "decision_function")
NO_CLASS = -1
"""The position of a label that `classes_` lacks, such as one for outliers."""
_SINGLE_PRECISION_TIES = 1e-5
_MISRANKED_SHARE = 1e-4
_TIED_VOTES = 1e-12
_TIED_MARGINS = 2.0**-34
_ORDER_KEEPING = (Softmax(), Posterior(), BothClasses(Sigmoid()))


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

        def through(overwriter: Overwriter, rows: Encoded) -> "Answers":
            return cls(overwriter, rows, overwriter.predict(rows), method, own, classes)

        # Most classifiers predict their best-scored class. The rows at hand show if this one does.
        sources = [method] if classes is None else [m for m in METHODS[1:] if hasattr(model, m)]
        behind = product((model, unwrap(model)[1]), METHODS if classes is not None else [])
        is_replaced = any(overrides(part, name) for part, name in behind)
        for source in sources if may_read and not is_replaced else []:
            response = _all_columns(model, source, table)
            if fast := read_terms(response, table) or read_others(response, table):
                rows = fast.encode(table)
                answers = through(fast.with_link(_link_for(method, classes, fast, rows)), rows)
                if answers._stand_for(response, table, fast.structure.link):
                    return answers
        slow = model_overwriter(_all_columns(model, method, table), table)
        return through(slow, slow.encode(table))

    def _stand_for(self, response: Response, table: Table, link: Link | None) -> bool:
        """Whether these answers, from a parsed copy, would score as the model's own do.

        Where a model saturates, the last bits of its arithmetic decide ranks, and so the AUC.
        """
        if self.classes is not None:
            differs = self.as_returned(self.unshuffled) != self.own
            return bool(differs.mean() <= _SINGLE_PRECISION_TIES)
        if self.method == "predict" or self.overwriter.name == "tree":
            return True
        if link == Posterior() and self.own.dtype == np.float32:
            return False  # Its distance from one keeps no digit, which the log loss would show.
        rows = trial_rows(table)
        found = self._from_response(self.overwriter.predict(self.overwriter.encode(rows)))
        moves = rankdata(found, axis=0) - rankdata(response(rows.native), axis=0)
        return bool(np.abs(moves).mean() <= _MISRANKED_SHARE * len(rows))

    @cached_property
    def unshuffled(self) -> Array:
        return self._from_response(self.predictions)

    def shuffled(self, players: Sequence[Sequence[int]], donors: Array) -> Array:
        """The answers for each player and each of the (r, n) permutations, (p * r, n, ...)."""
        donors = np.broadcast_to(donors, (len(players), *donors.shape))
        response = self.overwriter.swapped(self.rows, self.predictions, players, donors)
        return self._from_response(response.reshape(-1, *response.shape[2:]))

    def are_known(self, answers: Array) -> Array:
        """Whether each of m answers can be given in the method's own form, (m,)."""
        if self.classes is None:
            return np.ones(len(answers), dtype=bool)
        return answers.min(axis=1) != NO_CLASS

    def as_returned(self, answer: Array) -> Array:
        """One answer in the method's own form."""
        return (answer if self.classes is None else self.classes[answer]).reshape(self.own.shape)

    def _from_response(self, response: Array) -> Array:
        if self.classes is not None:
            best = _best_class(response) * (len(self.classes) > 1)
            if self.overwriter.calls_model:  # Then there is an indicator for each class.
                best[np.take_along_axis(response, best[..., None], -1)[..., 0] == 0] = NO_CLASS
            return best
        if self.method == "predict_proba":
            return np.clip(response, 0, 1).astype(np.result_type(self.own, np.float32), copy=False)
        return response


def _all_columns(model: Any, method: str, table: Table) -> Response:
    response = Response.of(model, table.take(slice(2)), method=method)
    return replace(response, outputs=Outputs.of_regressor(response.outputs.n_columns, None, None))


def _link_for(
    method: str, classes: Array | None, route: StructureOverwriter, rows: Encoded
) -> Link | None:
    link = route.structure.link
    if classes is not None:
        return None if link in _ORDER_KEEPING else link
    if method == "predict" or route.structure.is_made_of(Ensemble):  # Trees' sums are exact.
        return link
    size = np.abs(route.margin(rows)).max()
    return _Rounded(_TIED_MARGINS * np.exp2(np.ceil(np.log2(np.clip(size, 1e-30, 1)))), link)


@dataclass(frozen=True)
class _Rounded:
    """Equal rows must tie, as for the AUC, whichever sums their margins came from."""

    unit: float
    link: Link | None

    def __call__(self, margin: Array) -> Array:
        rounded = np.rint(margin / self.unit)
        rounded *= self.unit
        return rounded if self.link is None else self.link(rounded)


def _best_class(scores: Array) -> Array:
    """Tied votes go to the first class, whatever rounding has made of them."""
    if scores.shape[-1] <= 2:
        lead = scores[..., 0] if scores.shape[-1] == 1 else scores[..., 1] - scores[..., 0]
        return (lead > _TIED_VOTES).astype(np.intp)
    out = np.empty(scores.shape[:-1], dtype=np.intp)
    _find_best(np.ascontiguousarray(scores).reshape(out.size, -1), out.reshape(-1))
    return out


@kernel
def _find_best(scores: Array, out: Array) -> None:
    for row in range(len(out)):
        votes = scores[row]
        best = votes[0]
        for k in range(len(votes)):
            best = max(best, votes[k])
        is_behind, first = True, 0
        for k in range(len(votes)):  # No branch, which would be mispredicted.
            is_behind &= votes[k] < best - _TIED_VOTES
            first += is_behind
        out[row] = first
