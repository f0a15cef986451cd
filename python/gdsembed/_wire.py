"""The messages of gdsembed.proto, by their fields' numbers.

Their lists are fixed-width numbers, which are a NumPy array's bytes as they stand. The
protobuf package would convert them one by one, and this package needs only NumPy.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from ._errors import Error
from ._inputs import Array, Ids, Vectors

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5


def _varint(number: int) -> bytes:
    number &= 2**64 - 1
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def _field(number: int, value: bytes | float) -> bytes:
    if isinstance(value, bytes):
        return _varint(number << 3 | BYTES) + _varint(len(value)) + value
    if isinstance(value, int):
        return _varint(number << 3 | VARINT) + _varint(value)
    return _varint(number << 3 | FIXED32) + np.float32(value).tobytes()


def message(*fields: bytes | float | None) -> bytes:
    """Encode fields 1, 2 and so on. None leaves one out."""
    present = ((n, value) for n, value in enumerate(fields, 1) if value is not None)
    return b"".join(_field(*field) for field in present)


def ids(given: Ids | None) -> bytes | None:
    if given is None:
        return None
    if not isinstance(given.given, list):
        return message(given.flat.tobytes())
    return b"".join(_field(2, name.encode()) for name in given.given)


def vectors(given: Vectors) -> bytes:
    cls, bow = (
        None
        if rows is None
        else message(rows.tobytes(), rows.shape[1], rows.itemsize == 2)
        for rows in (given.cls, given.bow)
    )
    return message(cls, bow, given.lengths.tobytes())


class Answer:
    """A decoded message. A field that is absent has its default."""

    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0
        self._numbers: dict[int, int] = {}
        self._bytes: dict[int, list[bytes]] = defaultdict(list)
        while self._position < len(data):
            field, kind = divmod(self._varint(), 8)
            if kind == VARINT:
                self._numbers[field] = self._varint()
            else:
                size = {FIXED64: 8, FIXED32: 4}.get(kind) or self._varint()
                self._bytes[field].append(self._take(size))

    def _take(self, size: int) -> bytes:
        start, self._position = self._position, self._position + size
        if self._position > len(self._data):
            raise Error("the server's answer is not a whole message")
        return self._data[start : self._position]

    def _varint(self) -> int:
        number = shift = 0
        while (byte := self._take(1)[0]) > 0x7F:
            number, shift = number | (byte & 0x7F) << shift, shift + 7
        return number | byte << shift

    def number(self, field: int) -> int:
        return self._numbers.get(field, 0)

    def strings(self, field: int) -> list[str]:
        return [text.decode() for text in self._bytes[field]]

    def array(self, field: int, dtype: type[np.generic]) -> Array:
        return np.frombuffer(bytearray().join(self._bytes[field]), dtype)

    def inner(self, field: int) -> Answer:
        return Answer(b"".join(self._bytes[field]))
