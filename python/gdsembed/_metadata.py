"""Converting metadata and filters from Python's types to JSON."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, datetime, time, timezone
from enum import Enum
from itertools import islice
from typing import Any

import numpy as np

from ._errors import InvalidError
from ._inputs import in_order, is_array, is_instance, to_numpy

# A condition on metadata, such as {"year": {"$gte": 2020}}.
Filter = Mapping[str, Any]
# A dict for each document, as a list, an iterator, or a frame or table with a row for each.
Objects = Any

MAX_DEPTH = 64  # stops a value that contains itself; the library states the real limit
FRAME_ROWS = 4096
_FRAMES = (
    ("pandas", "DataFrame"),
    ("polars", "DataFrame"),
    ("pyarrow", "Table"),
    ("pyarrow", "RecordBatch"),
)
_AS_THEY_ARE = {str, int, bool, type(None)}
_FLAT = _AS_THEY_ARE | {float}
to_json = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, allow_nan=False, separators=(",", ":")
).encode


def _encoder(quote: Callable[[str], str]) -> Any:
    """Make json's C encoder once. `to_json` makes it for each call, which takes 1 µs."""
    make = json.encoder.c_make_encoder  # type: ignore[attr-defined]
    return make(None, None, quote, None, ":", ",", False, False, False)


# The first is twice as fast, but it would escape letters that are not ASCII.
_encode_ascii = _encoder(json.encoder.encode_basestring_ascii)
_encode_any = _encoder(json.encoder.encode_basestring)


def plain(value: Any, depth: int = 0) -> Any:
    """Return a copy of a value that has only JSON's types."""
    if type(value) in _AS_THEY_ARE:
        return value
    if depth > MAX_DEPTH:
        raise InvalidError("the metadata or the filter is nested too deeply")
    if type(value) is dict or isinstance(value, Mapping):
        return {_name(key): plain(item, depth + 1) for key, item in value.items()}
    if type(value) in (list, tuple, set) and _AS_THEY_ARE >= set(map(type, value)):
        return list(value)
    if isinstance(value, Enum):
        return plain(value.value, depth + 1)
    if is_array(value):
        array = to_numpy(value)
        return plain(list(array) if array.ndim else array[()], depth + 1)
    if is_frame(value):  # iterating over it would give its columns
        raise TypeError("a value in metadata cannot be a table: give a list of dicts")
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | bytearray):
        return [plain(item, depth + 1) for item in value]
    return _scalar(value)


def _name(key: Any) -> str:
    if not isinstance(key, str):
        raise TypeError(f"a field's name must be a string, and got {key!r}")
    return str.__str__(key)


def _scalar(value: Any) -> Any:
    if isinstance(value, np.datetime64):
        is_day = np.datetime_data(value.dtype)[0] in ("Y", "M", "W", "D")
        given, value = value, value.astype("M8[D]" if is_day else "M8[us]").item()
        if isinstance(value, int):
            raise InvalidError(f"{given} is outside the years 1 to 9999")
    elif isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    elif hasattr(value, "as_py"):  # an element of an Arrow column
        return plain(value.as_py())
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return value
    if isinstance(value, float) or is_instance(value, "decimal", "Decimal"):
        return _number(value)
    if isinstance(value, date | time):
        return _time(value)
    if isinstance(value, os.PathLike) or is_instance(value, "uuid", "UUID"):
        return str(value)
    raise TypeError(f"metadata is JSON, and cannot hold {type(value).__name__}")


def _number(value: Any) -> float | int | None:
    """Convert a float or a Decimal."""
    if math.isnan(value):
        return None
    if math.isinf(value):
        raise InvalidError(f"metadata is JSON, and cannot hold the number {value}")
    if isinstance(value, float):
        return float(value)
    if value == int(value):
        return int(value)
    if value != type(value)(repr(float(value))):
        raise InvalidError(f"a float would round {value!r}: give a float or a string")
    return float(value)


def _time(value: date | time) -> str:
    """Write a time in UTC and with a fixed length, so that its text sorts in time order."""
    if isinstance(value, datetime):
        if value.utcoffset() is not None:
            value = value.astimezone(timezone.utc).replace(tzinfo=None)
        return value.isoformat(timespec="microseconds") + "Z"
    if isinstance(value, time):
        return value.isoformat(timespec="microseconds")
    return value.isoformat()


def one_filter(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(
            f'{name} must be a dict such as {{"lang": "en"}}, not {type(value).__name__}'
        )
    return dict(plain(value))


def filters(value: Any, name: str) -> Any:
    """Check one filter, or a list with a filter or None for each query."""
    if isinstance(value, list | tuple):
        return [None if part is None else one_filter(part, name) for part in value]
    return one_filter(value, name)


def fields(value: Any, name: str) -> bool | list[str]:
    """Check True, False, or the names of some fields."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Mapping) or not isinstance(value, Iterable):
        raise TypeError(
            f"{name} must be True or a list of fields to return; a filter is `where`"
        )
    return [_name(field) for field in ([value] if isinstance(value, str) else value)]


def text(value: Any) -> str:
    """Return one document's metadata as JSON. None gives the empty string."""
    if value is None:
        return ""
    if type(value) is dict and (quick := _flat_text(value)):
        return quick
    if is_instance(value, "pandas", "Series"):  # a row of a frame
        value = value.to_dict()
    elif isinstance(value, float) and math.isnan(value):  # a gap in a Series of dicts
        return ""
    if not isinstance(value, Mapping):
        raise TypeError(
            f"a document's metadata must be a dict, not {type(value).__name__}"
        )
    return to_json(plain(value))


def _flat_text(fields: dict[Any, Any]) -> str | None:
    """Write the usual metadata without copying it. Return None if it needs `plain`."""
    encode = _encode_ascii
    for name, value in fields.items():
        kind = type(value)
        if type(name) is not str:
            return None
        if kind is list:
            if not _FLAT.issuperset(map(type, value)):
                return None
            value, kind = "".join(item for item in value if type(item) is str), str
        elif kind not in _FLAT:
            return None
        if not name.isascii() or kind is str and not value.isascii():
            encode = _encode_any
    try:
        return "".join(encode(fields, 0))
    except ValueError:  # a NaN or an infinity
        return None


def texts(given: Objects) -> Iterator[str]:
    """Yield each document's metadata as JSON. An iterator may reuse its dict afterwards."""
    return map(text, _rows(given))


def _rows(given: Objects) -> Iterator[Any]:
    if is_instance(given, "pandas", "DataFrame"):
        if not given.columns.is_unique:
            raise InvalidError("the frame of metadata has two columns of the same name")
        for first in range(0, len(given), FRAME_ROWS):
            part = given.iloc[first : first + FRAME_ROWS]
            yield from part.to_dict("records") or [{}] * len(part)
    elif is_instance(given, "polars", "DataFrame"):
        yield from given.iter_rows(named=True)
    elif is_frame(given):
        for first in range(0, len(given), FRAME_ROWS):
            yield from arrow_rows(given.slice(first, FRAME_ROWS))
    else:
        yield from in_order(given, "the metadata")


def is_frame(value: Any) -> bool:
    return any(is_instance(value, *kind) for kind in _FRAMES)


def arrow_rows(table: Any) -> list[dict[str, Any]]:
    """Return the rows of an Arrow table or batch, with its maps as dicts."""
    if any("map<" in str(kind) for kind in table.schema.types):  # needs pyarrow 20
        return list(table.to_pylist(maps_as_pydicts="strict"))
    return list(table.to_pylist())


def is_by_id(given: Mapping[Any, Any], first_id: Any) -> bool:
    """Tell a dict of id to metadata from the metadata of one document."""
    values = islice(given.values(), FRAME_ROWS)
    has_id = first_id in given or str(first_id) in given
    return has_id and all(
        value is None or isinstance(value, Mapping) for value in values
    )


def as_list(objects: Iterable[str]) -> str:
    """Join texts into a JSON list."""
    return f"[{','.join(text or 'null' for text in objects)}]"
