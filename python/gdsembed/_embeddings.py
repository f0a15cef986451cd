"""Embeddings as people hold them, made into flat arrays on the host."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ._errors import InvalidError
from ._inputs import (
    TOKEN_KEYS,
    Array,
    Embeddings,
    Id,
    IdList,
    Vectors,
    each_id,
    in_order,
    is_array,
    is_instance,
    is_one_id,
    one_length,
    paired,
    to_numpy,
)

# The keys of what comes beside the token vectors, in an encoder's output or a record.
# PyLate's "masks" comes first, because it also leaves out punctuation.
MASK_KEYS = ("masks", "attention_mask", "mask", "attention_masks")
_ID_NAMES = (
    "id",
    "_id",
    "doc_id",
    "docid",
    "document_id",
    "docno",
    "pid",
    "passage_id",
)
ID_KEYS = (*_ID_NAMES, *(f"{name}s" for name in _ID_NAMES), "documents_ids")

TAKEN_AS_THEY_ARE = np.dtype(np.float32), np.dtype(np.float16)


class Entry(NamedTuple):
    """One query or document."""

    cls: Array | None
    tokens: Array | None
    id: Id | None = None


def _floats(value: Any, name: str) -> Array:
    array = to_numpy(value)
    kind = array.dtype.kind
    if kind == "V" and "float" in array.dtype.name:  # such as ml_dtypes' bfloat16
        return array.astype(np.float32)
    # Plain integers are what [[1, 0]] gives. Bytes are another library's quantised codes.
    if kind != "f" and not (kind == "i" and array.itemsize > 1):
        raise TypeError(f"{name} must be floating-point, not {array.dtype}")
    return array


def keys_among(record: Iterable[Any], names: tuple[str, ...]) -> list[str]:
    """Return the record's keys that are among names, in any letter case, in that order."""
    spelled = {key.lower(): key for key in record if isinstance(key, str)}
    return [spelled[name] for name in names if name in spelled]


def _field(record: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    return next((record[key] for key in keys_among(record, names)), None)


def _record_entries(record: Mapping[str, Any], one: bool) -> Iterator[Entry]:
    """Yield what a record holds: a row of a table, its columns, or an encoder's output."""
    tokens, id_keys = _field(record, TOKEN_KEYS), keys_among(record, ID_KEYS)
    if tokens is None:
        raise InvalidError(
            f"no token vectors under any of {TOKEN_KEYS}, among {list(record)[:8]}:"
            " give the vectors by themselves"
        )
    if len(id_keys) > 1 and id_keys[0].lower() != "id":
        raise InvalidError(
            f"any of {id_keys} could be the ids: give the ids and the vectors separately"
        )
    ids = _field(record, ID_KEYS)
    mask, cls = _field(record, MASK_KEYS), _field(record, ("cls",))
    found = entries(tokens, mask, cls, one or is_one_id(ids))
    return found if ids is None else with_ids(ids, found)


def _unmasked(embeddings: Embeddings, one: bool) -> Iterator[tuple[Entry, bool]]:
    """Yield each entry, and whether it comes from a padded batch."""
    if not one and is_instance(embeddings, "pandas", "DataFrame"):
        embeddings = dict(embeddings.items())
    if isinstance(embeddings, Mapping):
        yield from ((entry, False) for entry in _record_entries(embeddings, one))
    elif isinstance(embeddings, str | bytes):
        raise TypeError("got text where embeddings are expected: encode it first")
    elif one or is_array(embeddings):
        array = _floats(embeddings, "token vectors")
        if array.ndim == 3:
            yield from ((Entry(None, matrix), True) for matrix in array)
        elif one and array.ndim == 2:
            yield Entry(None, array), False
        elif one and array.shape == (0,):
            yield Entry(None, array.reshape(0, 0)), False
        else:
            wanted = "[tokens, width]" if one else "a list of [tokens, width] arrays"
            raise InvalidError(
                f"expected {wanted} or a padded [count, tokens, width] batch, and got"
                f" shape {array.shape}"
            )
    elif hasattr(embeddings, "__arrow_c_stream__") and hasattr(embeddings, "columns"):
        raise TypeError("got an Arrow table: gdsembed.import_arrow reads those")
    else:
        for item in in_order(embeddings, "the embeddings"):
            if type(item) is np.ndarray and item.ndim == 2 and item.dtype.kind == "f":
                yield Entry(None, item), False  # the usual case needs none of the above
            else:
                yield from _unmasked(item, one=True)


def _rows(values: Any, name: str) -> Iterator[Array]:
    """Yield a copy of each row of an array, or of an iterable of rows and batches."""
    if isinstance(values, Mapping):
        raise TypeError(f"{name} must be an array or a list here, not a mapping")
    is_one_row = isinstance(values, list | tuple) and values and np.isscalar(values[0])
    if is_one_row or is_instance(values, "pandas", "DataFrame"):
        values = np.asarray(values)
    for part in [values] if is_array(values) else in_order(values, name):
        array = to_numpy(part)
        if array.ndim not in (1, 2):
            raise InvalidError(
                f"{name} need a row for each, and got shape {array.shape}"
            )
        yield from np.array(array, ndmin=2)


def _token_entries(embeddings: Embeddings, mask: Any, one: bool) -> Iterator[Entry]:
    found: Iterator[Any] = _unmasked(embeddings, one)
    if mask is not None:
        pairs = paired(found, _rows(mask, "masks"), "embeddings", "masks")
        for ((cls, matrix, id), _), keep in pairs:
            if len(keep) != len(matrix) or not ((keep == 0) | (keep == 1)).all():
                raise InvalidError(
                    f"a mask needs a 0 or a 1 for each of {len(matrix)} tokens: got {keep}"
                )
            yield Entry(cls, matrix[keep.astype(bool)], id)
        return
    # Any other iterable may fill the same array again for its next item.
    lasting = one or type(embeddings) in (list, tuple)
    for (cls, matrix, id), padded in found:
        if padded:  # ColPali and PyLate pad with rows of zeros, on either side
            matrix = matrix[matrix.any(axis=1)]
        elif not lasting:
            matrix = matrix.copy()
        yield Entry(cls, matrix, id)


def _with_cls(vector: Array, entry: Entry) -> Entry:
    if entry.cls is not None and not np.array_equal(entry.cls, vector):
        raise InvalidError("the token vectors come with other CLS vectors than `cls`")
    return Entry(vector, entry.tokens, entry.id)


def entries(
    tokens: Embeddings, mask: Any, cls: Any, one: bool = False
) -> Iterator[Entry]:
    """Yield queries or documents. With `one`, `tokens` may be a bare matrix.

    An entry shares no memory with what an iterator has yielded.
    """
    if tokens is None and cls is None:
        raise InvalidError("there are neither token vectors nor CLS vectors")
    if tokens is None and mask is not None:
        raise InvalidError("there is a mask, and no token vectors")
    if cls is None:
        return _token_entries(tokens, mask, one)
    vectors = (_floats(row, "CLS vectors") for row in _rows(cls, "CLS vectors"))
    if tokens is None:
        return (Entry(vector, None) for vector in vectors)
    pairs = paired(
        vectors, _token_entries(tokens, mask, one), "CLS vectors", "token matrices"
    )
    return (_with_cls(*pair) for pair in pairs)


def with_ids(ids: IdList, found: Iterable[Entry]) -> Iterator[Entry]:
    """Give entries their ids. An entry that has an id already must get the same one."""
    for id, entry in paired(
        each_id(in_order(ids, "the ids")), found, "ids", "documents"
    ):
        if entry.id is not None and str(entry.id) != str(id):
            raise InvalidError(
                f"a document has two ids, {id!r} and {entry.id!r}: give None as `ids` to use"
                " the ids that come with the vectors, or give the vectors as a plain list"
            )
        yield Entry(entry.cls, entry.tokens, id)


def _stacked(parts: list[Array], width: int, stored: bool) -> Array:
    widths = {part.shape[1] for part in parts} - {0}
    if len(widths) > 1:
        raise InvalidError(f"the vectors have different widths: {sorted(widths)}")
    parts = [part for part in parts if len(part)]
    if not parts:
        return np.empty((0, max(widths, default=width)), np.float16)
    with np.errstate(over="ignore"):  # the library names what is not finite
        if stored:  # going through float32 would round twice
            parts = [p.astype(np.float16) if p.itemsize > 4 else p for p in parts]
        dtype = np.float16 if all(p.dtype == np.float16 for p in parts) else np.float32
        return np.ascontiguousarray(np.concatenate(parts, dtype=dtype))


def flatten(given: Iterable[Entry], width: int, stored: bool = False) -> Vectors:
    """Join entries. If none has tokens, the empty matrix gets the store's `width`."""
    given = list(given)
    vectors = [entry.cls[None] for entry in given if entry.cls is not None]
    matrices = [entry.tokens for entry in given if entry.tokens is not None]
    if 0 < len(vectors) < len(given):
        raise InvalidError(f"only {len(vectors)} of {len(given)} have a CLS vector")
    return Vectors(
        _stacked(vectors, 0, stored) if vectors else None,
        _stacked(matrices, width, stored) if matrices else None,
        np.array([len(matrix) for matrix in matrices], np.int32),
    )


def queries(tokens: Embeddings, mask: Any, cls: Any, width: int, one: bool) -> Vectors:
    """Join a batch of queries, or take one. A contiguous fp16 or fp32 matrix is not copied."""
    if one and mask is None and cls is None and getattr(tokens, "ndim", 0) == 2:
        rows = tokens if type(tokens) is np.ndarray else to_numpy(tokens)
        if rows.dtype in TAKEN_AS_THEY_ARE:
            return Vectors(None, np.ascontiguousarray(rows), one_length(len(rows)))
    given = list(entries(tokens, mask, cls, one))
    if one and len(given) != 1:
        raise InvalidError(f"got {len(given)} queries: use the call's batch form")
    return flatten(given, width)
