"""Other names for features: the one mechanism behind `rename` and the plots' `display_names`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set, Sized
from numbers import Integral
from typing import Any


def as_mapping(given: Any, columns: Sequence[str], features: Sequence[str] = ()) -> dict[str, str]:
    """The user's names as a dict from the present name to the new one.

    `given` is None, a dict, a Series, a function of a name, or a list with a name for each of the
    `features` or else for each of the `columns`. The two differ where columns are grouped.
    """
    if given is None:
        return {}
    is_labelled = hasattr(given, "iloc") and given.ndim == 1 and given.index.dtype.kind not in "iu"
    if isinstance(given, Mapping) or is_labelled:
        pairs = _dict_pairs(dict(given.items()), {*columns, *features})
    elif callable(given):
        pairs = [(name, given(name)) for name in (*columns, *features)]
    elif isinstance(given, Iterable) and not isinstance(given, str | bytes | Set):
        names = list(given)
        present = features if len(names) == len(features) else columns
        if len(names) != len(present):
            raise ValueError(
                f"A list of names needs one for each of the {len(columns):,} columns; got "
                f"{len(names):,}. To name only some, pass a dict from present name to new name."
            )
        pairs = list(zip(present, names, strict=True))
    else:
        raise TypeError(f"Names must be given as a dict, a list or a function; got {given!r}.")
    return {str(old): str(new) for old, new in pairs if new is not None}


def _dict_pairs(given: dict[Any, Any], present: set[str]) -> list[tuple[Any, Any]]:
    """A dict's old and new names. An array's column may be given by its position."""
    if all(isinstance(new, Integral) for new in given.values()) and not set(given) <= present:
        given = {position: name for name, position in given.items()}  # A `vocabulary_`.
    return [
        (f"x{old}" if isinstance(old, Integral) and str(old) not in present else old, new)
        for old, new in given.items()
    ]


def renamed(names: Sequence[Any], given: Any) -> list[str]:
    """`names` after renaming, in any form that `as_mapping` takes. The results must differ."""
    old = [str(name) for name in names]
    # An array's columns are x0, x1 and so on. A list names them even if only some are at hand, or
    # if they have been sorted.
    columns = [f"x{j}" for j in range(len(given))] if isinstance(given, Sized) else []
    mapping = as_mapping(given, columns if set(old) <= set(columns) else old)
    new = [mapping.get(name, name) for name in old]
    if len(set(new)) < len(set(old)):
        repeated = Counter(new).most_common(1)[0][0]
        raise ValueError(f"Two features would be named {repeated!r}. Give each its own name.")
    return new
