"""The input column behind each encoded column, also for steps that nobody has declared.

While a model is parsed, each undeclared step is probed on the rows that reach it. Ensembles and
wrappers parse their members through `parse_model`, which takes no rows. So the place that parsing
has reached is kept in a context variable.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sklearn_xai._data.rare import pool_size, sample_with_rare
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import as_table
from sklearn_xai._models.corners import rows_of_many_levels, spanning_rows
from sklearn_xai._models.probing import MixesColumns, ProbedStep
from sklearn_xai._models.registry import not_recognised, step_sources, unwrap
from sklearn_xai._models.steps import SelectColumns, branches
from sklearn_xai._models.wrappers import Chain
from sklearn_xai._utils.batches import BATCH_CELLS
from sklearn_xai._utils.lazy import derived
from sklearn_xai._utils.types import Array
from sklearn_xai.exceptions import UnsupportedModelError

_PLACE: ContextVar["Place | None"] = ContextVar("place", default=None)


class Lineage:
    """The undeclared steps that one parse of a model meets.

    `findings` is plain data, with an entry for each undeclared step in the order of parsing: its
    sources, or why it has none. A step without an entry is probed on `rows`, if there are any.
    """

    def __init__(self, findings: list[Array | str], rows: Table | None) -> None:
        self.findings, self.rows = findings, rows
        self.steps: list[ProbedStep] = []
        self.untraced: str | None = None
        """Names a step with an output whose source is unknown, as it is constant on `rows`."""
        self._n_met = 0

    def tracing(self, n_columns: int) -> AbstractContextManager[None]:
        """Within this, `parse_model` also reads a model with undeclared steps."""
        return Place(self, [], np.arange(n_columns)).entered()

    def sources_of(self, step: Any, place: "Place") -> Array:
        """The sources of the next undeclared step."""
        before = Chain(place.before)
        if self._n_met == len(self.findings):
            if self.rows is None:
                raise _undeclared(step)
            self.findings.append(self._probe(step, before, place.origins))
        found = self.findings[self._n_met]
        self._n_met += 1
        if isinstance(found, str):
            raise UnsupportedModelError(found)
        if (found < 0).any():
            self.untraced = f"its step {_name(step)} makes a column that is constant in fit's rows"
        sources = np.maximum(found, 0)  # A row that varies such an output fails its check.
        if len(set(place.origins)) > 1:
            self.steps.append(ProbedStep(step, before, place.origins, sources))
        return sources

    def mixed_rows(self, rows: Table, spanning: Table) -> tuple[Array, str | None]:
        """The rows on whose mixes with a background the sources are wrong, and the reason."""
        is_mixed, reason = np.zeros(len(rows), dtype=bool), None
        for probed in self.steps:
            if (found := _mixed_rows(probed, rows, spanning)).any():
                is_mixed, reason = is_mixed | found, reason or _mixes(probed.step)
        if reason and self.untraced:
            reason += ", or one that was constant in fit and could not be traced"
        return is_mixed, reason

    def obstacle_among(self, rows: Table) -> str | None:
        """Why the sources are wrong for mixes of these rows with one another, if they are."""
        fresh = Lineage([], rows)
        for probed in self.steps:
            found = fresh._probe(probed.step, probed.before, probed.origins, probed.sources)
            if isinstance(found, str):
                return found
        return None

    def _probe(
        self, step: Any, before: Chain, origins: Array, sources: Array | None = None
    ) -> Array | str:
        """Find a step's sources, or test the given ones. The cheapest experiments come first."""
        rows, rng = self.rows, np.random.default_rng(0)
        assert rows is not None
        try:
            inputs = before(rows.take(slice(2)).native)
            outputs = Chain([step])(inputs)
            n_outputs = outputs.shape[1] if len(outputs.shape) > 1 else 1
            if len(set(origins)) == 1:
                return np.zeros(n_outputs, dtype=np.intp)
            sources = np.full(n_outputs, -1) if sources is None else sources
            probed = ProbedStep(step, before, origins, sources)
            probed.learn(rows.take(slice(16)))
            probed.learn_pairs(self._spanning)
            size = min(pool_size(rows), max(BATCH_CELLS // max(n_outputs, len(origins)), 256))
            probed.learn(sample_with_rare(rows, None, size, rng).table)
            probed.learn(self._many_levels)
            _guess_constant_columns(sources, as_table(inputs), getattr(outputs, "columns", None))
            if probed.mixes_on(self._many_levels, self._spanning, with_levels=False).any():
                return _mixes(step)
        except MixesColumns:
            return _mixes(step)
        except MemoryError:
            raise
        except Exception as error:  # The step may be anything, and may return anything.
            return f"its step {_name(step)} could not be traced column by column ({error!r:.100})"
        return sources

    @derived
    def _spanning(self) -> Table:
        assert self.rows is not None
        return spanning_rows(self.rows)

    @derived
    def _many_levels(self) -> Table:
        assert self.rows is not None
        return rows_of_many_levels(self.rows)


@dataclass(frozen=True)
class Place:
    """A point inside a model that is being parsed."""

    lineage: Lineage | None
    """None where steps cannot be probed."""
    before: Sequence[Any]
    """The steps from the model's input to here."""
    origins: Array
    """For each column here, the column of the model's input that it comes from."""

    @classmethod
    def current(cls, n_columns: int) -> "Place":
        place = _PLACE.get()
        if place is None or len(place.origins) != n_columns:
            return cls(None, [], np.arange(n_columns))
        return place

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = _PLACE.set(self)
        try:
            yield
        finally:
            _PLACE.reset(token)

    def after(self, steps: Sequence[Any], sources: Array) -> Self:
        return replace(self, before=[*self.before, *steps], origins=self.origins[sources])

    def trace(self, steps: Sequence[Any]) -> Array:
        """The column here behind each column that the steps make, or an error that names a step."""
        sources = np.arange(len(self.origins))
        for count, step in enumerate(steps):
            made = step_sources(step, len(sources))
            if made is None:
                made = self.after(steps[:count], sources).probe(step)
            sources = sources[made]
        return sources

    def probe(self, step: Any) -> Array:
        """`trace` for an undeclared step. Of a composite one, only such parts are probed."""
        if self.lineage is None:
            raise _undeclared(step)
        inner, last = unwrap(step)
        if last is not step:
            return self.trace([*inner, last])
        if not (found := branches(step, len(self.origins))):
            return self.lineage.sources_of(step, self)
        parts = []
        for transformer, columns, width in found:
            if len(columns) == 1 and width:
                parts.append(columns.repeat(width))
            else:
                selection = [] if width is None else [SelectColumns(columns.tolist())]
                branch = self.after(selection, columns)
                parts.append(columns[branch.trace([transformer])])
        return np.concatenate(parts)


def _mixed_rows(probed: ProbedStep, rows: Table, spanning: Table) -> Array:
    """`mixes_on`, where a row that makes the step fail does not affect the other rows."""
    try:
        return probed.mixes_on(rows, spanning)
    except MemoryError:
        raise
    except Exception:
        if len(rows) == 1:
            return np.ones(1, dtype=bool)
    halves = slice(len(rows) // 2), slice(len(rows) // 2, None)
    return np.concatenate([_mixed_rows(probed, rows.take(half), spanning) for half in halves])


def _guess_constant_columns(sources: Array, inputs: Table, names: Any) -> None:
    """Fill in the sources that no experiment shows, such as those of the levels that rows lack.

    An output is taken to come from the longest input name that is part of its own name, or else
    from its own position if all other outputs do. The checks on explained rows test these too.
    """
    positions = np.arange(len(sources))
    if names is not None and inputs.labels is not None:
        longest_first = np.argsort([-len(name) for name in inputs.names], kind="stable")
        for output in positions[sources < 0]:
            name = str(names[int(output)])
            matches = [j for j in longest_first if name.startswith(inputs.names[j])]
            matches = matches or [j for j in longest_first if inputs.names[j] in name]
            sources[output] = matches[0] if matches else -1
    if len(sources) == inputs.n_columns and ((sources < 0) | (sources == positions)).all():
        sources[:] = positions


def _name(step: Any) -> str:
    """A step's class, or for a `FunctionTransformer` its function."""
    function = getattr(step, "func", None)
    name = getattr(getattr(function, "func", function), "__name__", type(step).__name__)
    return f"{type(step).__name__}(lambda)" if name == "<lambda>" else name


def _mixes(step: Any) -> str:
    return f"its step {_name(step)} makes a column from several"


def _undeclared(step: Any) -> UnsupportedModelError:
    problem = not_recognised(step, "is not known to work column by column")
    return UnsupportedModelError(f"its step {problem}")
