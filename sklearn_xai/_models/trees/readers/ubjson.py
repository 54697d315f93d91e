"""Decode Universal Binary JSON as XGBoost writes it: every length is a 64-bit integer."""

from struct import Struct
from typing import Any

import numpy as np

from sklearn_xai._utils.compile import helper, kernel
from sklearn_xai._utils.types import Array
from sklearn_xai.exceptions import UnsupportedModelError

_FORMATS = dict(zip(b"iUIlLdD", (">b", ">B", ">h", ">i", ">q", ">f", ">d"), strict=True))
_NUMBERS = {marker: Struct(form) for marker, form in _FORMATS.items()}
_DTYPES = {marker: np.dtype(form) for marker, form in _FORMATS.items()}
_SIZES = np.array([_NUMBERS[marker].size if marker in _NUMBERS else 0 for marker in range(256)])
_CONSTANTS = dict(zip(b"TFZ", (True, False, None), strict=True))
_OBJECT, _OBJECT_END, _ARRAY, _TYPED, _STRING = b"{}[$S"
_MOST_MEMBERS = 64
_UNKNOWN = "it is stored in an unknown format"
_length = Struct(">xq").unpack_from


def decode(data: bytes) -> Any:
    """Decode a document. Typed arrays become big-endian views, and "trees" a `Records`."""
    return _value(data, 0)[0]


class Records:
    """An array of objects, of which only the members that are asked for get decoded."""

    def __init__(self, data: bytes, at: int) -> None:
        count = _length(data, at + 2)[0]
        self._data, self._bytes = data, np.frombuffer(data, np.uint8)
        members = np.empty((count * _MOST_MEMBERS, 3), dtype=np.int64)
        n_members, self.end = _find_members(self._bytes, at + 11, count, members)
        if n_members < 0:
            raise UnsupportedModelError(_UNKNOWN)
        self._keys, self._starts, self._ends = members[:n_members].T

    def each(self, key: str, count: int) -> list[Any]:
        """A member of the first `count` objects, or of the objects within those."""
        return [_value(self._data, at)[0] for at in self._starts[self._find(key)[:count]].tolist()]

    def joined(self, key: str, count: int) -> tuple[Array, Array]:
        """The same for typed arrays, end to end; and their lengths."""
        members = self._find(key)[:count]
        starts, ends = self._starts[members] + 13, self._ends[members]
        dtype, spans = (
            _DTYPES[self._data[starts[0] - 11]],
            map(slice, starts.tolist(), ends.tolist()),
        )
        array = np.frombuffer(b"".join(map(self._data.__getitem__, spans)), dtype)
        return array.astype(dtype.newbyteorder("=")), (ends - starts) // dtype.itemsize

    def _find(self, key: str) -> Array:
        members = np.flatnonzero(self._starts - self._keys == len(key))
        keys = self._bytes[self._keys[members, None] + np.arange(len(key))]
        return members[keys.view(f"S{len(key)}")[:, 0] == key.encode()]


def _value(data: bytes, at: int) -> tuple[Any, int]:
    marker = data[at]
    if marker in _NUMBERS:
        return _NUMBERS[marker].unpack_from(data, at + 1)[0], at + 1 + _NUMBERS[marker].size
    if marker == _STRING:
        return _text(data, at + 1)
    if marker == _OBJECT:
        return _object(data, at + 1)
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
    raise UnsupportedModelError(_UNKNOWN)


def _object(data: bytes, at: int) -> tuple[dict[str, Any], int]:
    members: dict[str, Any] = {}
    while data[at] != _OBJECT_END:
        key, at = _text(data, at)
        if key == "trees" and data[at] == _ARRAY:  # Not a user's attribute of that name.
            members[key] = Records(data, at)
            at = members[key].end
        else:
            members[key], at = _value(data, at)
    return members, at + 1


def _text(data: bytes, at: int) -> tuple[str, int]:
    end = at + 9 + _length(data, at)[0]
    return data[at + 9 : end].decode(), end


@helper
def _length_at(data: Array, at: int) -> Any:
    """Never more than the document's, so that sums of lengths cannot overflow."""
    length: Any = 0
    for place in range(at + 1, min(at + 9, len(data))):
        length = min(256 * length + np.int64(data[place]), len(data))
    return length


@kernel
def _find_members(data: Array, at: int, n_objects: int, members: Array) -> tuple[int, int]:
    """List where each key begins, and where its value begins and ends.

    Returns the count, which is -1 for what trees never hold, and where the last object ends.
    """
    count = depth = 0
    while n_objects and at < len(data):
        if data[at] == _OBJECT or data[at] == _OBJECT_END:
            depth += 1 if data[at] == _OBJECT else -1
            n_objects, at = n_objects - (depth == 0), at + 1
            continue
        end = start = at + 9 + _length_at(data, at)
        if count == len(members) or start + 2 >= len(data):
            break
        if data[start] == _ARRAY:
            if data[start + 1] != _TYPED:
                break
            end += 13 + _SIZES[data[start + 2]] * _length_at(data, start + 4)
        elif data[start] == _STRING:
            end += 10 + _length_at(data, start + 1)
        elif data[start] != _OBJECT:
            end += 1 + _SIZES[data[start]]
        members[count, 0], members[count, 1], members[count, 2] = at + 9, start, end
        count, at = count + 1, end
    return (-1 if n_objects else count), at
