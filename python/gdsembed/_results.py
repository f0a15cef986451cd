"""What calls return."""

from __future__ import annotations

import json
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, compress, pairwise
from typing import Any, SupportsIndex, overload

import numpy as np

from . import _abi, _native, _tensor
from ._inputs import Array, Id, Ids
from ._tensor import Tensor

COUNT_BYTES = 4
INT64, FLOAT32, BOOL = np.dtype(np.int64), np.dtype(np.float32), np.dtype(np.bool_)


@dataclass(slots=True, eq=False)  # a frozen dataclass is slower to make
class Hits:
    """Ranked documents, best first. Iterating and indexing give (id, score) pairs."""

    ids: Array | list[str]
    """An int64 array, or a list for a store of string ids."""
    scores: Array
    scored: Array
    """False beyond a re-rank's `depth`, where scores only keep the order."""
    missing_shards: tuple[int, ...] = ()
    """With `connect`'s `allow_partial`, the shards whose documents are left out."""
    metadata: list[dict[str, Any]] | None = None
    """A dict for each hit, if the call asked for `metadata`."""
    # The stages' counts for all the queries of a call. JSON is parsed only on demand.
    _stages: str | Mapping[str, Sequence[int]] = field(default="{}", repr=False)
    _query: int = field(default=0, repr=False)

    @property
    def by_centroids(self) -> int | None:
        """How many documents the first stage scored. It is None for a plain re-rank."""
        return self._count("by_centroids")

    @property
    def by_residuals(self) -> int | None:
        """How many documents the second stage scored."""
        return self._count("by_residuals")

    @property
    def by_records(self) -> int | None:
        """How many documents were read and scored exactly."""
        return self._count("by_records")

    def _count(self, stage: str) -> int | None:
        stages = self._stages
        counts = (json.loads(stages) if isinstance(stages, str) else stages).get(stage)
        return counts[self._query] if counts else None

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[tuple[Id, float]]:
        ids = self.ids if isinstance(self.ids, list) else self.ids.tolist()
        return zip(ids, self.scores.tolist(), strict=True)

    @overload
    def __getitem__(self, place: SupportsIndex) -> tuple[Id, float]: ...

    @overload
    def __getitem__(self, place: slice) -> Hits: ...

    def __getitem__(self, place: SupportsIndex | slice) -> tuple[Id, float] | Hits:
        if isinstance(place, slice):
            parts = self.ids[place], self.scores[place], self.scored[place]
            metadata = self.metadata and self.metadata[place]
            return Hits(
                *parts, self.missing_shards, metadata, self._stages, self._query
            )
        rank = operator.index(place)
        id = self.ids[rank]
        return id if isinstance(id, str) else int(id), float(self.scores[rank])


@dataclass(frozen=True, eq=False)
class Explanation:
    """For each query token, the most similar of a document's tokens."""

    tokens: Array
    """Its position in the document, or -1 if that has no tokens."""
    similarities: Array
    """They add up to the tokens' part of the score."""


@dataclass(frozen=True, eq=False)
class Batch:
    """Documents in float16, in the order that they were asked for."""

    ids: Array | list[str]
    cls: Tensor | None
    """[documents, width], or None if the store has no CLS vectors."""
    bow: Tensor | None
    """The tokens: [all tokens, width], or if padded [documents, longest, width]."""
    lengths: Array
    """Each document's number of tokens."""

    def __len__(self) -> int:
        return len(self.lengths)

    def documents(self) -> list[Array]:
        """Return each document's tokens as an array on the host."""
        bow = np.empty((0, 0), np.float16) if self.bow is None else self.bow.numpy()
        if bow.ndim == 3:
            return [rows[:n] for rows, n in zip(bow, self.lengths, strict=True)]
        return [bow[start:end] for start, end in _ranges(self.lengths)]


def _ranges(lengths: Array) -> Iterator[tuple[int, int]]:
    return pairwise(accumulate(lengths.tolist(), initial=0))


def split_hits(whole: Hits, lengths: Array) -> list[Hits]:
    parts = [whole[start:end] for start, end in _ranges(lengths)]
    for query, part in enumerate(parts):
        part._query = query
    return parts


def hits(
    ids: bytearray | str,
    scores: bytearray,
    scored: bytearray,
    counts: bytearray,
    described: str,
) -> list[Hits]:
    """Make each query's hits from the library's buffers, without copying them."""
    whole = Hits(
        ids.split("\0")[:-1] if type(ids) is str else np.frombuffer(ids, INT64),  # type: ignore[arg-type]
        np.frombuffer(scores, FLOAT32),
        np.frombuffer(scored, BOOL),
        (),
        None,
        described,
    )
    if '"metadata"' in described or len(counts) != COUNT_BYTES:
        whole._stages = parsed = json.loads(described)
        whole.metadata = parsed.pop("metadata", None)
    if len(counts) == COUNT_BYTES:
        return [whole]
    return split_hits(whole, np.frombuffer(counts, np.int32))


def read(engine: _native.Handle, ids: Ids, how: int) -> Batch:
    def batch(state: _abi.Call) -> Batch:
        found = ids.given.copy()
        if how == _abi.READ_CACHE_QUERY:
            found = chosen(found, _native.flags(state))
        cls, bow = (_tensor.adopt(p) if p else None for p in (state.cls, state.bow))
        return Batch(found, cls, bow, _native.lengths(state))

    given, brief = _native.ids(ids), len(ids.given) <= _native.BRIEF_DOCUMENTS
    return _native.call("gds_read", engine, given, how, result=batch, brief=brief)


def chosen(ids: Array | list[str], flags: Array) -> Array | list[str]:
    return list(compress(ids, flags)) if isinstance(ids, list) else ids[flags]
