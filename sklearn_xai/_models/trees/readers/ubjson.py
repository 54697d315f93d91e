"""Decode Universal Binary JSON as XGBoost writes it: every length is a 64-bit integer.

XGBoost exports this far faster than JSON, and its arrays need no parsing.
"""

from struct import Struct
from typing import Any

import numpy as np

from sklearn_xai.exceptions import UnsupportedModelError

_FORMATS = dict(zip(b"iUIlLdD", (">b", ">B", ">h", ">i", ">q", ">f", ">d"), strict=True))
_NUMBERS = {marker: Struct(form) for marker, form in _FORMATS.items()}
_DTYPES = {marker: np.dtype(form) for marker, form in _FORMATS.items()}
_CONSTANTS = dict(zip(b"TFZ", (True, False, None), strict=True))
_OBJECT, _OBJECT_END, _ARRAY, _TYPED, _STRING = b"{}[$S"
_length = Struct(">xq").unpack_from


def decode(data: bytes) -> Any:
    """Decode a document. Typed arrays become big-endian views of `data`."""
    return _value(data, 0)[0]


def _value(data: bytes, at: int) -> tuple[Any, int]:
    """The value that starts at a position, and the position after it."""
    marker = data[at]
    if marker in _NUMBERS:
        return _NUMBERS[marker].unpack_from(data, at + 1)[0], at + 1 + _NUMBERS[marker].size
    if marker == _STRING:
        return _text(data, at + 1)
    if marker == _OBJECT:
        members, at = {}, at + 1
        while data[at] != _OBJECT_END:
            key, at = _text(data, at)
            members[key], at = _value(data, at)
        return members, at + 1
    if marker == _ARRAY and data[at + 1] == _TYPED:
        array = np.frombuffer(data, _DTYPES[data[at + 2]], _length(data, at + 4)[0], at + 13)
        return array, at + 13 + array.nbytes
    if marker == _ARRAY:
        items, at = [None] * _length(data, at + 2)[0], at + 11
        for index in range(len(items)):
            items[index], at = _value(data, at)
        return items, at
    if marker in _CONSTANTS:
        return _CONSTANTS[marker], at + 1
    raise UnsupportedModelError("it is stored in an unknown format")


def _text(data: bytes, at: int) -> tuple[str, int]:
    end = at + 9 + _length(data, at)[0]
    return data[at + 9 : end].decode(), end
