"""The documents that an engine keeps in its device's memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import _abi, _documents, _inputs, _native, _results
from ._inputs import Array, Embeddings, IdList
from ._native import Handle, call
from ._results import Batch
from ._tensor import borrow


class Cache:
    """`Engine.cache`. Reads, re-ranks and searches use it, and writes keep it right.

    Given, replaced and tuned values last only until they are evicted or invalidated. To
    keep one, read it and `put` it. `Engine.stats()["cache"]` describes the cache.
    """

    def __init__(self, engine: Handle, width: int) -> None:
        self._engine, self._width = engine, width

    def resize(self, bytes: int) -> None:
        """Replace the cache with an empty one of this size, or disable it with 0."""
        call("gds_cache_resize", self._engine, _inputs.integer(bytes, "bytes"))

    def clear(self) -> None:
        """Empty the cache."""
        call("gds_cache_clear", self._engine)

    def set_auto_bypass(self, on: bool) -> None:
        """Say whether few misses are admitted while under 2% hit, as is the default."""
        call("gds_cache_set_auto_bypass", self._engine, bool(on))

    def reset_bypass(self) -> None:
        """End a bypass, and forget the hit rate that led to it."""
        call("gds_cache_reset_bypass", self._engine)

    def contains(self, ids: IdList) -> Array:
        """Return which documents are cached."""
        return self._flags("gds_cache_contains", _inputs.ids(ids))

    def invalidate(self, ids: IdList) -> Array:
        """Drop documents, and return which were there."""
        return self._flags("gds_cache_invalidate", _inputs.ids(ids))

    def prefill(
        self,
        ids: IdList,
        documents: Embeddings = None,
        *,
        mask: Any = None,
        cls: Any = None,
        no_evict: bool = False,
    ) -> Array:
        """Cache the store's documents, or the given values, and return which fitted."""
        if documents is None and cls is None:
            given, values = _inputs.ids(ids), None
        else:
            given, vectors = _documents.flattened(
                ids, documents, mask, cls, self._width
            )
            values = _native.vectors(vectors)
        return self._flags("gds_cache_prefill", given, values, bool(no_evict))

    def replace(
        self,
        ids: IdList,
        documents: Embeddings = None,
        *,
        mask: Any = None,
        cls: Any = None,
    ) -> None:
        """Overwrite cached documents with values of the same sizes, or none of them."""
        given, vectors = _documents.flattened(ids, documents, mask, cls, self._width)
        self._flags("gds_cache_replace", given, _native.vectors(vectors))

    def apply_gradient(
        self,
        ids: IdList,
        rate: float,
        *,
        bow: Any = None,
        cls: Any = None,
        skip_missing: bool = False,
    ) -> Array:
        """Do `value -= rate * gradient` to cached documents, and return which changed.

        The gradients are float32 on the engine's device, in the shapes that `read` gives.
        """
        gradient = borrow(cls, "cls"), borrow(bow, "bow")
        rest = *gradient, float(rate), bool(skip_missing)
        given = _inputs.ids(_inputs.in_order(ids, "the ids"))
        return self._flags("gds_cache_apply_gradient", given, *rest)

    def lookup(self, ids: IdList) -> Batch:
        """`read` that raises NotCachedError instead of using the disk."""
        return _results.read(self._engine, _inputs.ids(ids), _abi.READ_CACHE_LOOKUP)

    def query(self, ids: IdList) -> tuple[Batch, Array | list[str]]:
        """Return the documents that are cached, and the ids of the others."""
        given = _inputs.ids(ids)
        batch = _results.read(self._engine, given, _abi.READ_CACHE_QUERY)
        return batch, _results.chosen(given.given, ~np.isin(given.given, batch.ids))

    def read_no_evict(self, ids: IdList) -> Batch:
        """`read` that caches its misses only in free space."""
        return _results.read(self._engine, _inputs.ids(ids), _abi.READ_NO_EVICT)

    def _flags(self, function: str, ids: _inputs.Ids, *rest: object) -> Array:
        given = _native.ids(ids)
        return call(function, self._engine, given, *rest, result=_native.flags)
