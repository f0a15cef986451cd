"""The rows of Arrow tables, as ids and NumPy arrays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from ._errors import InvalidError
from ._inputs import Array, Id

Columns = tuple[str | None, str | None, str | None]


def _axes(kind: pa.DataType) -> int:
    """Return how many a value has, if it is an array of floats, or else less than 0."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return len(kind.shape) + _axes(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return _axes(kind.storage_type)
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return 1 + _axes(kind.value_type)
    return 0 if pa.types.is_floating(kind) else -(1 << 16)


def _array(value: pa.Scalar) -> Array:
    if isinstance(value, pa.FixedShapeTensorScalar):
        return np.asarray(value.to_numpy())
    items = (value.value if isinstance(value, pa.ExtensionScalar) else value).values
    if items.null_count:
        raise InvalidError("found a null")
    if pa.types.is_floating(items.type):
        return np.asarray(items.to_numpy())
    widths = set(items.value_lengths().to_pylist())
    if len(widths) > 1:
        raise InvalidError(f"the vectors have different widths: {sorted(widths)}")
    # A null among the numbers becomes NaN, which is refused in its turn.
    numbers = items.flatten().to_numpy(zero_copy_only=False)
    return np.asarray(numbers).reshape(len(items), max(widths, default=0))


def _id(value: pa.Scalar) -> Id:
    id: Id | UUID = value.as_py()
    return str(id) if isinstance(id, UUID) else id


class Table:
    """It is read once, a batch at a time."""

    def __init__(self, source: Any) -> None:
        if type(source).__module__.startswith("lancedb"):
            source = source.search().limit(None).to_batches()
        elif hasattr(source, "scanner"):
            source = source.scanner().to_reader()
        self._reader = pa.RecordBatchReader.from_stream(source)

    def choose(self, id: str | None, bow: str | None, cls: str | None) -> Columns:
        """Fill in the default columns, and check all three."""
        axes = {field.name: _axes(field.type) for field in self._reader.schema}
        matrices = [name for name, count in axes.items() if count == 2]
        if bow is None and (matrices or not cls and "cls" not in axes):
            bow = matrices[0] if len(matrices) == 1 else "bow"
        cls = cls or ("cls" if "cls" in axes else None)
        for option, name, fitting in (
            ("id_column", id, [name for name, count in axes.items() if count < 0]),
            ("bow_column", bow, matrices),
            ("cls_column", cls, [name for name, count in axes.items() if count == 1]),
        ):
            if name is not None and name not in fitting:
                raise InvalidError(f"{option} is {name!r}: choose one of {fitting}")
        return id, bow, cls

    def rows(self, *columns: str | None) -> Iterator[tuple[Any, ...]]:
        """Yield each row's id, tokens and CLS vector. A column of None gives None."""
        number = 0
        for batch in self._reader:
            values = [None if name is None else batch[name] for name in columns]
            for i in range(len(batch)):
                try:
                    yield tuple(map(_cell, values, (_id, _array, _array), [i] * 3))
                except InvalidError as error:
                    raise InvalidError(f"row {number + i}: {error}") from None
            number += len(batch)


def _cell(column: pa.Array | None, convert: Any, i: int) -> Any:
    if column is None:
        return None
    if not column[i].is_valid:
        raise InvalidError("found a null")
    return convert(column[i])
