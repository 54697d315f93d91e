"""A model's output along one feature, or over a pair."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sklearn_xai._data.validation import check_count
from sklearn_xai._results.explanation import describe_scale, find_output, output_label
from sklearn_xai._results.labels import as_levels
from sklearn_xai._utils.memory import check_fits
from sklearn_xai._utils.storage import exported_by, fields_of
from sklearn_xai._utils.types import Array
from sklearn_xai.exceptions import TooLargeError

if TYPE_CHECKING:
    import pandas as pd


@exported_by("sklearn_xai")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Curves:
    """Partial dependence or accumulated local effects, on a named scale.

    With a single output there is no output axis K. A pair has two grid axes.

    Attributes
    ----------
    average : ndarray of shape (g,), (g, K), (g1, g2) or (g1, g2, K)
        The curve or surface.
    feature_names : list of str
        The feature, or the pair.
    grids : tuple of ndarray
        Each feature's values. A missing level is NaN, and comes last.
    all_deciles : tuple of ndarray
        Each feature's nine deciles in the data; none for a categorical one.
    is_categorical : tuple of bool
        For each feature, whether its grid holds levels with nothing between them.
    is_ordered : tuple of bool
        For each feature, whether it is an ordered categorical. It may be empty if none is.
    output_names : list
        The K classes or targets.
    scale : str
        The unit of the curves, such as "probability".
    method : str
        "partial dependence" or "accumulated local effects".
    centered : bool
        Whether the curves show a change in the output, and not the output itself.
    n_rows : int
        How many rows `average` is taken over.
    target_name : str or None
        The name of `y`, if it had one.
    trace : function or None
        From row positions to their individual curves; None if the method has none.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_xai import PartialDependence
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> curves = PartialDependence(Ridge()).fit(X, y).curves("bmi")
    >>> curves.grid.shape, curves.average.shape, curves.individual.shape
    ((100,), (100,), (442, 100))
    """

    average: Array
    feature_names: list[str]
    grids: tuple[Array, ...]
    all_deciles: tuple[Array, ...]
    is_categorical: tuple[bool, ...]
    output_names: list[Any]
    scale: str
    method: str
    centered: bool
    n_rows: int
    is_ordered: tuple[bool, ...] = ()
    target_name: str | None = None
    trace: Callable[[Array], Array] | None = None

    @property
    def is_pair(self) -> bool:
        """Whether this is a surface over two features."""
        return len(self.grids) == 2

    @property
    def grid(self) -> Any:
        """The feature's values, (g,); for a pair, a tuple of both."""
        return self.grids if self.is_pair else self.grids[0]

    @property
    def deciles(self) -> Any:
        """The feature's deciles in the data; for a pair, a tuple of both."""
        return self.all_deciles if self.is_pair else self.all_deciles[0]

    @property
    def n_outputs(self) -> int:
        """The number of classes or targets."""
        return len(self.output_names)

    @property
    def scale_label(self) -> str:
        """The scale in words, for an axis: "probability of churn"."""
        return describe_scale(self.scale, self.output_names, self.target_name)

    @cached_property
    def individual(self) -> Array | None:
        """Each row's own curve (ICE), `(n_rows, *average.shape)`, computed on first use.

        None for accumulated local effects.
        """
        return self._traced(np.arange(self.n_rows))

    def sample_individual(self, size: int, random_state: int = 0) -> Array | None:
        """The individual curves of at most `size` random rows, without computing the others."""
        check_count("size", size)
        if size >= self.n_rows:
            return self.individual
        rows = np.random.default_rng(random_state).choice(self.n_rows, size, replace=False)
        return self._traced(np.sort(rows))

    def for_output(self, label: Any) -> Self:
        """The curves of one class or target, without an output axis."""
        position = find_output(label, self.output_names)
        if self.n_outputs == 1:
            return self
        return replace(
            self,
            average=self.average[..., position],
            output_names=[self.output_names[position]],
            trace=None if self.trace is None else partial(_one_output, self.trace, position),
        )

    def to_frame(self) -> "pd.DataFrame":
        """`average` with a row per grid point, indexed by the grid, and a column per output."""
        import pandas as pd

        index = pd.MultiIndex.from_product(self._hashable_grids, names=self.feature_names)
        return pd.DataFrame(
            self.average.reshape(len(index), self.n_outputs),
            index=index if self.is_pair else index.get_level_values(0),
            columns=[output_label(output) for output in self.output_names],
        )

    def __repr__(self) -> str:
        points = " × ".join(f"{len(grid):,}" for grid in self.grids)
        outputs = f", {self.n_outputs} outputs" if self.n_outputs > 1 else ""
        return (
            f"Curves: {self.method} of {' × '.join(self.feature_names)}, {points} points{outputs}\n"
            f"  scale: {self.scale_label}{', centred' * self.centered}\n"
            f"  {self.n_rows:,} rows"
        )

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the individual curves, in place of the model that computes them."""
        state = fields_of(self, "individual")
        try:
            individual = self.individual
        except TooLargeError as error:
            error.add_note("To save the average only: dataclasses.replace(curves, trace=None).")
            raise
        if individual is not None:
            state["trace"] = partial(np.take, individual, axis=0)
        return state

    def __copy__(self) -> Self:
        return replace(self)

    @property
    def _hashable_grids(self) -> list[Array]:
        """The grids, for an index: lists, dicts and arrays are replaced by their text."""
        import pandas as pd

        return [
            as_levels(pd.Series(grid, dtype=object)).to_numpy() if grid.dtype == object else grid
            for grid in self.grids
        ]

    def _traced(self, rows: Array) -> Array | None:
        if self.trace is None:
            return None
        remedy = "Use sample_individual(size), give curves fewer rows, or lower grid_resolution."
        check_fits((len(rows), *self.average.shape), "The individual curves", remedy)
        return self.trace(rows)


def _one_output(trace: Callable[[Array], Array], position: int, rows: Array) -> Array:
    """Curves that were pickled in format 1 name this function, so it must keep its place."""
    return trace(rows)[..., position]
