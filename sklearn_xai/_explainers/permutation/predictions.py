"""What one of a model's methods would return for rows in which a feature is permuted.

Scores such as the accuracy and the AUC jump where predictions tie or cross. So a parsed model is
used only where it is shown to give the same classes and ranks as the model itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata

from sklearn_xai._data.table import Table
from sklearn_xai._models.fitted import FittedModel, probe_rows
from sklearn_xai._models.links import BothClasses, Link, Posterior, Sigmoid, Softmax, best_class
from sklearn_xai._models.outputs import Outputs
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._models.response import Response
from sklearn_xai._utils.types import Array

METHODS = ("predict", "predict_proba", "decision_function")
NO_CLASS = -1
"""The position of a label that `classes_` lacks, such as one for outliers."""
_SINGLE_PRECISION_TIES = 1e-5
_MISRANKED_SHARE = 1e-4
_TIED_MARGINS = 2.0**-34
_ORDER_KEEPING = (Softmax(), Posterior(), BothClasses(Sigmoid()))


@dataclass(frozen=True)
class Predictions:
    """Predictions are (n, n_columns), except that labels are positions in `classes`, (n,)."""

    model: ParsedModel
    rows: Table
    """The rows before shuffling, encoded."""
    margin: Array
    method: str
    own: Array
    """What the method itself returns for the rows as they are."""
    classes: Array | None
    has_indicators: bool = False
    """Whether `model` gives an indicator for each class, and not a score."""

    @classmethod
    def of(cls, model: Any, method: str, own: Array, table: Table, may_parse: bool) -> Self:
        """Use the parsed model if it scores as the model does, and else call the model."""
        classes = getattr(model, "classes_", None) if method == "predict" else None
        classes = None if classes is None or not len(classes) else np.asarray(classes)
        probe = probe_rows(table)
        itself = _with_all_columns(model, method, table, probe)
        reader = itself.response.reader

        # A classifier's labels follow from its scores, if it predicts the best-scored class.
        sources = [method] if classes is None else [m for m in METHODS[1:] if hasattr(model, m)]
        for source in sources if may_parse and reader and reader.predicts_best_class else []:
            scores = itself if source == method else _with_all_columns(model, source, table, probe)
            if scores.parsed:
                parsed = scores.holding(scores.parsed, len(table))
                rows = parsed.encode(table)
                margin = parsed.margin(rows)
                link = _link_for(method, classes, parsed, margin)
                found = cls(replace(parsed, link=link), rows, margin, method, own, classes)
                if found._scores_alike(scores.response, probe, parsed.link):
                    return found
        called = itself.holding(itself.black_box, len(table))
        rows = called.encode(table)
        return cls(called, rows, called.margin(rows), method, own, classes, has_indicators=True)

    def _scores_alike(self, response: Response, probe: Table, link: Link | None) -> bool:
        """Whether these predictions, from a parsed copy, would score as the model's own do.

        Where a model saturates, the last bits of its arithmetic decide ranks, and so the AUC.
        """
        if self.classes is not None:
            differs = self.as_returned(self.unshuffled) != self.own
            return bool(differs.mean() <= _SINGLE_PRECISION_TIES)
        own = self.own.reshape(self.unshuffled.shape)
        if not np.abs(self.unshuffled - own).max() <= 1e-4 * np.abs(own).max():
            return False  # The copy is wrong on rows that the probe did not hold.
        if self.method == "predict" or self.model.component.has_exact_sums:
            return True
        if link == Posterior() and self.own.dtype == np.float32:
            return False  # Probabilities near 1 are rounded enough to change the log loss.
        found = self._from_outputs(self.model(probe.native))
        moves = rankdata(found, axis=0) - rankdata(response(probe.native), axis=0)
        return bool(np.abs(moves).mean() <= _MISRANKED_SHARE * len(probe))

    @cached_property
    def unshuffled(self) -> Array:
        return self._from_outputs(self.model.finish(self.margin))

    def shuffled(self, groups: Sequence[Sequence[int]], replacements: Array) -> Array:
        """The predictions (p * r, n, ...) for each group's r permutations, (p, r, n)."""
        outputs = self.model.predict_permuted(self.rows, self.margin, groups, replacements)
        return self._from_outputs(outputs.reshape(-1, *outputs.shape[2:]))

    def are_known(self, predictions: Array) -> Array:
        """Whether each of m predictions can be given in the method's own form, (m,)."""
        if self.classes is None:
            return np.ones(len(predictions), dtype=bool)
        return predictions.min(axis=1) != NO_CLASS

    def as_returned(self, prediction: Array) -> Array:
        """One prediction in the method's own form."""
        values = prediction if self.classes is None else self.classes[prediction]
        return values.reshape(self.own.shape)

    def _from_outputs(self, response: Array) -> Array:
        """From the outputs of `model` to what scorers read: labels, probabilities or scores."""
        if self.classes is not None:
            best = best_class(response) * (len(self.classes) > 1)
            if self.has_indicators:
                best[np.take_along_axis(response, best[..., None], -1)[..., 0] == 0] = NO_CLASS
            return best
        if self.method == "predict_proba":
            return np.clip(response, 0, 1).astype(np.result_type(self.own, np.float32), copy=False)
        return response


def _with_all_columns(model: Any, method: str, table: Table, probe: Table) -> FittedModel:
    """One of the model's methods with all its columns, where explainers drop a negative class."""
    response = Response.of(model, table.take(slice(2)), method=method)
    outputs = Outputs.of_regressor(response.outputs.n_columns, None, None)
    return FittedModel(replace(response, outputs=outputs), probe, rows=table)


def _link_for(method: str, classes: Array | None, model: ParsedModel, margin: Array) -> Link | None:
    """The link to predict with. Labels can skip one that keeps the order; scores must keep ties."""
    if classes is not None:
        return None if model.link in _ORDER_KEEPING else model.link
    if method == "predict" or model.component.has_exact_sums:
        return model.link
    size = np.clip(np.abs(margin).max(), 1e-30, 1)
    return _Rounded(_TIED_MARGINS * np.exp2(np.ceil(np.log2(size))), model.link)


@dataclass(frozen=True)
class _Rounded:
    """A link that first rounds the margins, so that rounding errors break no ties for the AUC."""

    unit: float
    link: Link | None

    def __call__(self, margin: Array) -> Array:
        rounded = np.rint(margin / self.unit)
        rounded *= self.unit
        return rounded if self.link is None else self.link(rounded)
