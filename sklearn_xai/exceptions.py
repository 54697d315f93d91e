"""The errors and warnings that this package raises, besides Python's and scikit-learn's own."""

__all__ = ["FallbackWarning", "TooLargeError", "UnsupportedModelError"]


class UnsupportedModelError(ValueError):
    """An algorithm that was asked for cannot represent this model. The message says why.

    A `Reader` raises it too, and explainers then go through the model's own predictions.
    """


class TooLargeError(MemoryError, ValueError):
    """A result would be larger than the environment variable SKLEARN_XAI_MAX_RESULT_GB allows."""


class FallbackWarning(UserWarning):
    """A model's parsed copy was wrong on some rows, so they go through its own predictions."""
