"""Pairing documents with their ids, wherever the caller keeps the ids."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from . import _embeddings, _inputs, _metadata
from ._embeddings import ID_KEYS, MASK_KEYS, Entry, keys_among
from ._errors import InvalidError
from ._inputs import TOKEN_KEYS, Embeddings, IdList, Ids, Vectors, is_instance
from ._metadata import Objects

# A mapping with any of these keys is an encoder's output or a table. Any other is by id.
RECORD_KEYS = (*TOKEN_KEYS, *MASK_KEYS, "last_hidden_state")


def _is_pandas(value: Any) -> bool:
    return any(is_instance(value, "pandas", name) for name in ("Series", "DataFrame"))


def _is_labelled(index: Any) -> bool:
    """Say whether a pandas index surely holds more than row numbers."""
    return index.name is not None or index.dtype.kind not in "iu"


def _index_ids(values: Any, ids: IdList) -> IdList:
    """Return the index of a pandas object, unless it only numbers the rows."""
    index = values.index
    if _is_pandas(ids) and ids.index.equals(index):
        return None  # they are columns of one frame
    if _is_labelled(index):
        return index
    if _is_pandas(ids):
        raise InvalidError(
            "the ids and the vectors have different pandas indexes: align them, or give"
            " both as plain lists"
        )
    if np.array_equal(index, np.arange(len(index))):
        return None
    # Filtering or sorting a frame leaves such an index, so its numbers need not be ids.
    if ids is not None:
        others = isinstance(ids, Collection) and set(_inputs.each_id(ids)) != set(index)
        return None if others else index
    if keys_among(getattr(values, "columns", ()), ID_KEYS):
        return None
    raise InvalidError(
        "the pandas index has no name, so it may hold ids or old row numbers: give it as"
        " `ids`, or call reset_index(drop=True) to number the documents from 0"
    )


def _own_ids(values: Any, ids: IdList) -> tuple[IdList, Any]:
    """Split documents, masks or CLS vectors into the ids that label them and the rest."""
    if isinstance(values, Mapping) and not keys_among(values, RECORD_KEYS):
        return values.keys(), values.values()
    return _index_ids(values, ids) if _is_pandas(values) else None, values


def each(
    ids: IdList, tokens: Embeddings, mask: Any, cls: Any, numbering: bool = False
) -> Iterator[Entry]:
    """Yield documents with their ids. All the ids that a document is given must agree.

    With `numbering`, documents that have no ids at all are numbered from 0.
    """
    if tokens is None and cls is None:
        raise InvalidError(
            "there are no documents: they come second, after their ids or None"
        )
    labels, values = zip(*(_own_ids(v, ids) for v in (tokens, mask, cls)), strict=True)
    one = _inputs.is_one_id(ids) and labels[0] is None
    found = _embeddings.entries(values[0], values[1], values[2], one)
    for source in (*labels, ids):
        if source is not None:
            found = _embeddings.with_ids(source, found)
    numbered = False
    for position, entry in enumerate(found):
        if position == 0:
            numbered = numbering and entry.id is None
        if (entry.id is None) != numbered:
            lacking = 0 if numbered else position
            raise InvalidError(f"document {lacking} comes with no id: give `ids`")
        yield Entry(entry.cls, entry.tokens, position) if numbered else entry


def with_metadata(
    documents: Iterator[Entry], metadata: Objects
) -> Iterator[tuple[Entry, str]]:
    """Pair documents with their metadata as JSON, or with the empty string for none."""
    if metadata is None:
        return zip(documents, repeat(""))
    if isinstance(metadata, Mapping):
        return _with_mapping(documents, metadata)
    if _is_pandas(metadata) and _is_labelled(metadata.index):
        documents = _embeddings.with_ids(metadata.index, documents)
    elif _metadata.is_frame(metadata) and (columns := _possible_ids(metadata)):
        documents = _in_the_order_of(columns, documents)
    return _inputs.paired(
        documents, _metadata.texts(metadata), "documents", "rows of metadata"
    )


def _possible_ids(frame: Any) -> dict[str, list[str]]:
    """Return the parts of a frame of metadata that may hold its documents' ids."""
    names = frame.column_names if hasattr(type(frame), "to_pylist") else frame.columns
    columns = {
        f"column {name!r}": [str(id) for id in frame[name]]
        for name in keys_among(names, ID_KEYS)
    }
    # Sorting a frame shuffles its row numbers, which say nothing about the ids.
    if _is_pandas(frame) and set(frame.index) != set(range(len(frame))):
        columns["index"] = [str(id) for id in frame.index]
    return columns


def _in_the_order_of(
    columns: dict[str, list[str]], documents: Iterator[Entry]
) -> Iterator[Entry]:
    """Yield the documents, and then fail if a column has their ids in another order."""
    ids = []
    for document in documents:
        ids.append(str(document.id))
        yield document
    for name, column in columns.items():
        if ids not in columns.values() and sorted(column) == sorted(ids):
            raise InvalidError(
                f"the metadata's {name} has the documents' ids in another order: sort the"
                " frame as the documents are, or give its rows as a list of dicts"
            )


def _with_mapping(
    documents: Iterator[Entry], given: Mapping[Any, Any]
) -> Iterator[tuple[Entry, str]]:
    """A mapping has metadata by id, or else is the metadata of the only document."""
    for first in documents:
        if _metadata.is_by_id(given, first.id):
            for entry in chain([first], documents):
                key = entry.id if entry.id in given else str(entry.id)
                if key not in given:
                    raise InvalidError(
                        f"the metadata has no entry for the id {entry.id!r}"
                    )
                yield entry, _metadata.text(given[key])
        elif next(documents, None) is None:
            yield first, _metadata.text(given)
        else:
            raise InvalidError(
                "`metadata` needs a dict for each document: give a list of dicts, or a dict of id to dict"
            )


def changes(ids: Ids, given: Objects) -> list[str]:
    """Return the changes of `update_metadata` as JSON: for each id, or one for all."""
    if given is None:
        raise TypeError("the changes are None: give a dict, or a dict for each id")
    if isinstance(given, Mapping):
        only_removes = all(value is None for value in given.values())
        first = next(_inputs.each_id(ids.given), None)
        if only_removes or not _metadata.is_by_id(given, first):
            return [_metadata.text(given)]
    documents = (Entry(None, None, id) for id in _inputs.each_id(ids.given))
    return [text or "{}" for _, text in with_metadata(documents, given)]


def joined(documents: list[Entry], width: int) -> tuple[Ids, Vectors]:
    ids = _inputs.ids([document.id for document in documents])
    return ids, _embeddings.flatten(documents, width, stored=True)


def flattened(
    ids: IdList, tokens: Embeddings, mask: Any, cls: Any, width: int
) -> tuple[Ids, Vectors]:
    return joined(list(each(ids, tokens, mask, cls)), width)


class Put(NamedTuple):
    ids: Ids
    vectors: Vectors
    metadata: list[str]  # JSON for each document, or empty if no document has any


def put(pairs: list[tuple[Entry, str]], width: int) -> Put:
    texts = [text for _, text in pairs]
    ids, vectors = joined([entry for entry, _ in pairs], width)
    return Put(ids, vectors, texts if any(texts) else [])
