"""Feature groups: the sets of input columns that each get one attribution."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from sklearn_xai._data.association import correlated_clusters
from sklearn_xai._data.table import Table
from sklearn_xai._data.validation import find_columns
from sklearn_xai._utils.types import Array

SKIPPED = -1


@dataclass(frozen=True, eq=False)
class FeatureGroups:
    """A partition of the columns, ordered by each part's first column.

    A column that the user has put in no group counts as a group of one, under its own name.
    """

    names: list[str]
    of_column: Array
    """(n_columns,): each column's group, or `SKIPPED`."""

    @classmethod
    def of(cls, table: Table, feature_groups: Any = None, skip_features: Any = None) -> Self:
        """The groups that an estimator's parameters ask for, in a table's columns."""
        names = table.names
        if isinstance(feature_groups, str) and feature_groups == "correlated":
            clusters = correlated_clusters(table)
            feature_groups = {" + ".join(names[j] for j in group): group for group in clusters}
        skipped = [] if skip_features is None else skip_features
        return cls.from_names(names, feature_groups, find_columns(skipped, names, "skip_features"))

    @classmethod
    def from_names(
        cls, columns: Sequence[str], feature_groups: Any, skipped: Sequence[int] = ()
    ) -> Self:
        """The groups of a dict or a function, where only the columns' names are known."""
        group_of: dict[int, str] = {}
        for group, members in _as_mapping(columns, feature_groups).items():
            positions = find_columns(members, columns, f"The group {group!r}")
            if not positions:
                raise ValueError(f"The group {group!r} has no columns. Name some, or drop it.")
            for position in positions:
                if group_of.setdefault(position, str(group)) != str(group):
                    raise ValueError(
                        f"The column {columns[position]!r} is in the groups "
                        f"{group_of[position]!r} and {group!r}, but can be in one only."
                    )
        left_out = set(skipped)
        singles = {name for j, name in enumerate(columns) if j not in group_of}
        if clashes := singles.intersection(group_of.values()):
            raise ValueError(
                f"The group {clashes.pop()!r} has the name of a column outside it. Rename it."
            )
        numbers: dict[str, int] = {}
        of_column = [
            SKIPPED if j in left_out else numbers.setdefault(group_of.get(j, name), len(numbers))
            for j, name in enumerate(columns)
        ]
        if not numbers:
            raise ValueError("skip_features names every column, so nothing is left to explain.")
        return cls(list(numbers), np.array(of_column, dtype=np.intp))

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def members(self) -> list[list[int]]:
        """Each group's columns."""
        members: list[list[int]] = [[] for _ in self.names]
        for column, group in enumerate(self.of_column.tolist()):
            if group != SKIPPED:
                members[group].append(column)
        return members

    def named_members(self, columns: Sequence[str]) -> dict[str, list[str]]:
        """Each group's name, with the names of its columns."""
        pairs = zip(self.names, self.members, strict=True)
        return {name: [columns[column] for column in members] for name, members in pairs}

    def per_column(self, scores: Array) -> Array:
        """Repeat each group's score for its columns. Skipped columns get 0."""
        return np.append(scores, 0.0)[self.of_column]


def expand_masks(masks: Array, group_of_column: Array) -> Array:
    """From masks over groups (last axis) to masks over columns. Skipped ones are present."""
    if np.array_equal(group_of_column, np.arange(masks.shape[-1])):
        return masks
    return np.take(masks, group_of_column, axis=-1) | (group_of_column == SKIPPED)


def _as_mapping(names: Sequence[str], feature_groups: Any) -> Mapping[Any, Any]:
    """`feature_groups` as a dict from each group's name to its columns."""
    if feature_groups is None:
        return {}
    if isinstance(feature_groups, Mapping):
        return feature_groups
    if not callable(feature_groups):
        raise ValueError(
            "feature_groups must be a dict from names to columns, 'correlated', a function from "
            f"column name to group name, or None; got {feature_groups!r}."
        )
    groups: dict[Any, list[int]] = {}
    for position, name in enumerate(names):
        if (group := feature_groups(name)) is not None:
            groups.setdefault(group, []).append(position)
    return groups
