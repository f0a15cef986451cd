"""The rows of Arrow tables, as ids and NumPy arrays."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from . import _metadata, _saved
from ._errors import InvalidError
from ._inputs import Array, Id, is_instance

Columns = tuple[str | None, str | None, str | None]

_LIKE_TOKENS = re.compile(r"(token|colbert|multi).*(emb|vec)", re.IGNORECASE)
_DATASET_BATCH_ROWS = 256


def _describe(kind: pa.DataType) -> tuple[int, pa.DataType]:
    """Return the number of axes that a value has, and the type of its elements."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return len(kind.shape), kind.value_type
    if isinstance(kind, pa.BaseExtensionType):
        return _describe(kind.storage_type)
    if isinstance(kind, pa.DictionaryType):
        return _describe(kind.value_type)
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        axes, element = _describe(kind.value_type)
        return axes + 1, element
    return 0, kind


def _is_text(kind: pa.DataType) -> bool:
    return not pa.types.is_nested(kind) and bool(re.search("string|binary", str(kind)))


def _array(value: pa.Scalar) -> Array:
    if isinstance(value, pa.FixedShapeTensorScalar):
        return np.asarray(value.to_numpy())
    items = (value.value if isinstance(value, pa.ExtensionScalar) else value).values
    shape = [len(items)]
    while not items.null_count and pa.types.is_nested(items.type):
        widths = set(items.value_lengths().to_pylist())
        if len(widths) > 1:
            raise InvalidError(f"the vectors have different widths: {sorted(widths)}")
        shape.append(max(widths, default=0))
        items = items.flatten()
    if items.null_count:
        raise InvalidError("found a null")
    return np.asarray(items.to_numpy(zero_copy_only=False)).reshape(shape)


def _matrix(value: pa.Scalar) -> Array:
    array = _array(value)
    if array.ndim == 3 and len(array) != 1:
        raise InvalidError(f"it holds {len(array)} matrices, and a row is one document")
    return array[0] if array.ndim == 3 else array


def _id(value: pa.Scalar) -> Id:
    id: Id | UUID | bytes = value.as_py()
    if isinstance(id, bytes):  # Polars and Spark keep a UUID as plain bytes
        text = id.decode(errors="surrogateescape")
        id = UUID(bytes=id) if len(id) == 16 and not text.isprintable() else text
    return str(id) if isinstance(id, UUID) else id


def _cell(column: pa.Array | None, convert: Callable[[Any], Any], i: int) -> Any:
    if column is None:
        return None
    if not column[i].is_valid:
        raise InvalidError("found a null")
    return convert(column[i])


def _masked(tokens: Array, mask: Array) -> Array:
    if not ((mask == 0) | (mask == 1)).all():
        raise InvalidError("a mask needs a 1 for each token, and a 0 for padding")
    if mask.size == len(tokens):
        return np.compress(mask.ravel(), tokens, axis=0)
    if mask.all() or mask.sum() == len(tokens):  # the padding is already gone
        return tokens
    raise InvalidError(f"the mask has {mask.size} entries for {len(tokens)} vectors")


def _without_zeros_at_the_ends(tokens: Array) -> Array:
    filled = np.flatnonzero(tokens.any(axis=1))
    return tokens[filled[0] : filled[-1] + 1] if len(filled) else tokens[:0]


def _from_pandas(frame: Any) -> pa.Table:
    """Convert a frame whose cells may be matrices, and whose index may hold the ids."""
    frame = frame.copy(deep=False)
    for name, cells in frame.items():
        if len(cells) and getattr(cells.iloc[0], "ndim", 0) == 2:
            frame[name] = cells.map(list)
    is_row_numbers = np.array_equal(frame.index, np.arange(len(frame)))
    keep_index = frame.index.name is not None or not is_row_numbers
    return pa.Table.from_pandas(frame, preserve_index=keep_index)


def _from_hugging_face(dataset: Any) -> pa.RecordBatchReader:
    """Read through the dataset, since its table ignores `shuffle`, `select` and `filter`."""
    tables = dataset.with_format("arrow").iter(_DATASET_BATCH_ROWS)
    if (first := next(tables, None)) is None:
        raise InvalidError("the dataset has no rows")
    batches = (batch for t in chain([first], tables) for batch in t.to_batches())
    return pa.RecordBatchReader.from_batches(first.schema, batches)


def _reader(source: Any) -> pa.RecordBatchReader:
    if is_instance(source, "datasets", "DatasetDict"):
        if len(source) != 1:
            raise InvalidError(f"give one of the dataset's splits: {list(source)}")
        (source,) = source.values()
    if any(is_instance(source, "datasets", k) for k in ("Dataset", "IterableDataset")):
        return _from_hugging_face(source)
    if is_instance(source, "pandas", "DataFrame"):
        source = _from_pandas(source)
    elif type(source).__module__.startswith("lancedb"):
        source = source.search().limit(None).to_batches()
    elif hasattr(source, "scanner"):
        source = source.scanner().to_reader()
    return pa.RecordBatchReader.from_stream(source)


class Table:
    """A table that is read once, a batch at a time."""

    def __init__(self, source: Any) -> None:
        self._reader = _reader(source)
        self._types = {f.name: _describe(f.type) for f in self._reader.schema}

    def _floats(self, *axes: int) -> list[str]:
        return [
            name
            for name, (count, kind) in self._types.items()
            if count in axes and pa.types.is_floating(kind) and "mask" not in name
        ]

    def _default_id(self, is_text: dict[str, bool]) -> str:
        pandas = self._reader.schema.pandas_metadata or {}
        indexes = [
            name
            for name in pandas.get("index_columns", ())
            if isinstance(name, str) and name in is_text and not name.startswith("__")
        ]
        if len(indexes) == 1:
            return indexes[0]
        return _saved.choose_ids(is_text, "id_column") or "id"

    def _default_bow(self, cls: str | None) -> str | None:
        """Choose the column of token vectors. Refuse to ignore a column that may hold them."""
        if len(matrices := self._floats(2, 3)) == 1:
            return matrices[0]
        for name, (axes, kind) in self._types.items():
            is_grid = axes > 1 and not _is_text(kind) and "mask" not in name
            if not matrices and name != cls and (is_grid or _LIKE_TOKENS.search(name)):
                raise InvalidError(
                    f"{name!r} may hold token vectors, but bow_column must be lists of"
                    " lists of floats: convert the column, or drop it"
                )
        return "bow" if matrices or not cls else None

    def choose(self, id: str | None, bow: str | None, cls: str | None) -> Columns:
        """Fill in the default columns, and check all three."""
        is_text = {
            name: _is_text(kind)
            for name, (axes, kind) in self._types.items()
            if axes == 0 and (_is_text(kind) or pa.types.is_integer(kind))
        }
        if id == "id" and id not in self._types:
            id = self._default_id(is_text)
        cls = cls or ("cls" if "cls" in self._types else None)
        bow = bow or self._default_bow(cls)
        for option, name, fitting in (
            ("id_column", id, list(is_text)),
            ("bow_column", bow, self._floats(2, 3)),
            ("cls_column", cls, self._floats(1)),
        ):
            if name is not None and name not in fitting:
                raise InvalidError(f"{option} is {name!r}: choose one of {fitting}")
        return id, bow, cls

    def find_mask(self) -> str | None:
        lists = [name for name, (axes, _) in self._types.items() if axes]
        return _saved.choose_mask(lists, "mask_column")

    def choose_metadata(self, given: Any, taken: set[str | None]) -> list[str]:
        """Check the columns of metadata. True means all but `taken` and an unnamed index."""
        names = _metadata.fields(given, "metadata_columns")
        if isinstance(names, bool):
            left = (
                n for n in self._types if n not in taken and "__index_level_" not in n
            )
            return list(left) if names else []
        if unknown := [name for name in names if name not in self._types]:
            raise InvalidError(
                f"metadata_columns has {unknown}: choose among {list(self._types)}"
            )
        return names

    def rows(
        self, columns: tuple[str | None, ...], metadata: list[str]
    ) -> Iterator[tuple[Any, ...]]:
        """Yield the id, tokens, CLS vector and metadata of each row.

        `columns` names the columns of the first three, and then the mask's column.
        """
        rows = self._cells(columns, metadata)
        first = list(islice(rows, 2))
        # Padding makes the rows of a batch equally long.
        is_padded = (
            columns[1] and not columns[3] and len({len(r[1]) for r in first}) == 1
        )
        for id, tokens, *rest in chain(first, rows):
            yield id, _without_zeros_at_the_ends(tokens) if is_padded else tokens, *rest

    def _cells(
        self, columns: tuple[str | None, ...], metadata: list[str]
    ) -> Iterator[tuple[Any, ...]]:
        if columns[3] is not None and columns[3] not in self._types:
            raise InvalidError(
                f"mask_column is {columns[3]!r}: there is no such column"
            )
        number = 0
        for batch in self._reader:
            values = [None if name is None else batch[name] for name in columns]
            objects = _metadata.arrow_rows(batch.select(metadata)) if metadata else []
            for i in range(len(batch)):
                try:
                    id, tokens, cls, mask = map(
                        _cell, values, (_id, _matrix, _array, _array), [i] * 4
                    )
                    tokens = tokens if mask is None else _masked(tokens, mask)
                    yield id, tokens, cls, objects[i] if metadata else None
                except InvalidError as error:
                    raise InvalidError(f"row {number + i}: {error}") from None
            number += len(batch)
