"""Predicting rows that mix an explained row with a background row, through sums and links."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from sklearn_xai._data.table import Table
from sklearn_xai._models.parsed import ParsedModel
from sklearn_xai._utils.types import Array


class Mixes(NamedTuple):
    """Mix i has the groups in `from_row[i]` from an explained row, the rest from a reference."""

    references: Array
    """The background rows that take part."""
    first: Array
    """Each mix's explained row, as its position plus `len(references)`."""
    second: Array
    """Each mix's place in `references`."""
    from_row: Array


class Mixer:
    """A parsed model with its encoded background. A sum has a mixer for each of its members.

    Each method returns the outputs, followed by the margin of each of `components`.
    """

    def __init__(self, model: ParsedModel, background: Table, group_of_column: Array) -> None:
        self.model, self.background = model, model.encode(background)
        self.group_of = group_of_column[model.sources]
        members = model.component.members
        self._members = [Mixer(member, self.background, self.group_of) for member in members]

    def components(self, rows: Table) -> Iterator[tuple["Mixer", Table]]:
        """The mixers that are not sums, each with the rows as its component takes them."""
        encoded = self.model.encode(rows)
        for member in self._members:
            yield from member.components(encoded)
        if not self._members:
            yield self, encoded

    def predict(self, rows: Table | None, mixes: Mixes | None = None) -> list[Array]:
        """Predict the `mixes` if given, and else the `rows`. `rows=None` is the background."""
        encoded = None if rows is None else self.model.encode(rows)
        if self._members:
            parts = [member.predict(encoded, mixes) for member in self._members]
            total = self.model.finish(sum((part[0] for part in parts), np.zeros(())))
            return [total, *(margin for part in parts for margin in part[1:])]
        if mixes is None or encoded is None:
            margin = self.model.margin(self.background if encoded is None else encoded)
        else:
            references = self.background.take(mixes.references)
            pool = references.stack(references.conform(encoded))
            margin = self.model.component.mixed_rows(pool, self.group_of).predict(*mixes[1:])
        return [self.model.finish(margin), margin]

    def within_background(self, merged: Array) -> Callable[[Array, Array, Array], Array]:
        """A function like `MixedRows.predict`, for the outputs of mixes of two background rows.

        It encodes nothing again. Its masks are over `merged`, which maps each group to a new one.
        """
        parts = [member.within_background(merged) for member in self._members] or [
            self.model.component.mixed_rows(self.background, merged[self.group_of]).predict
        ]
        return partial(_finished_sum, self.model, parts)


def _finished_sum(model: ParsedModel, parts: list[Callable[..., Array]], *mixes: Array) -> Array:
    return model.finish(sum((predict(*mixes) for predict in parts), np.zeros(())))


def leaves(model: ParsedModel) -> list[ParsedModel]:
    """The models inside all sums and links that are not sums themselves."""
    return [leaf for member in model.component.members for leaf in leaves(member)] or [model]
