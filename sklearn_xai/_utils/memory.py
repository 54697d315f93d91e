"""Refusing a result that cannot fit, before any work is done."""

import os
from math import nan, prod

from sklearn_xai.exceptions import TooLargeError

_LIMIT_VARIABLE = "SKLEARN_XAI_MAX_RESULT_GB"
_DEFAULT_GB = "16"


def check_fits(shape: tuple[int, ...], what: str, remedy: str) -> None:
    """Raise if a float64 array of this shape would pass the limit, which is read at each call."""
    setting = os.environ.get(_LIMIT_VARIABLE) or _DEFAULT_GB
    try:
        limit = float(setting)
    except ValueError:
        limit = nan
    if not limit > 0:
        raise ValueError(
            f"The environment variable {_LIMIT_VARIABLE} must be a positive number of gigabytes, "
            f"such as 64, or inf for no limit; got {setting!r}."
        )
    size = 8 * prod(shape) / 1e9
    if size > limit:
        raise TooLargeError(
            f"{what}, of shape {shape}, would take {size:{',.0f' if size >= 100 else '.3g'}} GB of "
            f"memory, and the limit is {limit:g} GB. {remedy} If the machine has the memory, "
            f"raise the limit with the environment variable {_LIMIT_VARIABLE}."
        )
