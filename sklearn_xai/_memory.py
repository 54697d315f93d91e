"""Refusing a result that cannot fit, before any work is done."""

from math import prod

MAX_RESULT_BYTES = 16 * 10**9


class TooLargeError(MemoryError, ValueError):
    """A result would be larger than `MAX_RESULT_BYTES`."""


def check_fits(shape: tuple[int, ...], what: str, remedy: str) -> None:
    n_bytes = 8 * prod(shape)
    if n_bytes > MAX_RESULT_BYTES:
        raise TooLargeError(
            f"{what}, of shape {shape}, would take {n_bytes / 1e9:,.0f} GB of memory, and the "
            f"limit is {MAX_RESULT_BYTES / 1e9:.0f} GB. {remedy}"
        )
