"""Errors that one part of the package raises and another handles."""


class UnsupportedModelError(ValueError):
    """An exact route cannot represent this model. The message says why."""
