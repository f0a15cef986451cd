"""The calls that an engine in this process and one behind a server have in common."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, overload

from . import _documents, _embeddings, _inputs, _metadata, _native, _request
from ._documents import Put
from ._inputs import Array, Embeddings, Id, IdList, Ids, Vectors
from ._metadata import Filter, Objects
from ._request import Request, RerankOptions, SearchOptions
from ._results import Batch, Explanation, Hits

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

T = TypeVar("T")

PAGE_LENGTH = 16384


class Page(NamedTuple):
    ids: Sequence[Id]
    next: str  # the cursor of the next page, or empty after the last page
    total: int


async def _in_thread(work: Callable[[], T]) -> T:
    import asyncio  # here, since it would double the time to import this package

    cancelled = threading.Event()

    def cancellable() -> T:
        _native.cancelled.set(cancelled)  # in to_thread's own copy of the context
        return work()

    try:
        return await asyncio.to_thread(cancellable)
    finally:
        cancelled.set()


def _filter(value: Filter | None, name: str) -> Filter | None:
    return None if value is None else _metadata.one_filter(value, name)


class BaseEngine(ABC):
    """A store that can be searched and changed. Any number of threads may use it.

    Embeddings are NumPy arrays or torch tensors of any float type, on any device. Several
    are a list of [tokens, width] arrays, or a padded [count, tokens, width] batch. `mask`
    is a batch's attention mask; without one, its rows of zeros are left out. `cls` gives
    one more vector for each item, for a store that has CLS vectors.
    """

    _width: int  # of the store's tokens
    _string_ids: bool
    _has_shape: bool  # False until the first put into a store that was created empty

    def search(
        self,
        query: Embeddings = None,
        top_k: int = 10,
        **options: Unpack[SearchOptions],
    ) -> Hits:
        """Find the store's best documents for a [tokens, width] query.

        Options:
            mask, cls: the query's attention mask and CLS vector.
            cls_weight: the CLS vectors' share of the score, 0.5 by default.
            recall: the share of the exact hits to find on average, from 0.9 to 1. The
                default is 0.995. Each query reads as many documents as that takes.
            shortlist: read exactly this many documents instead.
            exact: read every document, as a store without a sketch always does.
            only, exclude: the ids that may, or may not, be found.
            where: a filter on metadata. A batch also takes a list, with one for each query.
            min_score: leave out hits with a lower score.
            group_by, group_size: find the `top_k` best groups of documents that have the
                same value in a field, with up to `group_size` hits each (1 by default).
            metadata: True or a list of fields, to fill in the hits' `metadata`.
        """
        request = _request.search(self._width, True, query, top_k=top_k, **options)
        return self._query(request)[0]

    def search_batch(
        self,
        queries: Embeddings = None,
        top_k: int = 10,
        **options: Unpack[SearchOptions],
    ) -> list[Hits]:
        """`search` for several queries. A document that they share is read once."""
        request = _request.search(self._width, False, queries, top_k=top_k, **options)
        return self._query(request)

    async def search_async(
        self,
        query: Embeddings = None,
        top_k: int = 10,
        **options: Unpack[SearchOptions],
    ) -> Hits:
        """`search` that does not block the event loop."""
        request = _request.search(self._width, True, query, top_k=top_k, **options)
        return (await _in_thread(partial(self._query, request)))[0]

    def rerank(
        self,
        query: Embeddings,
        candidates: IdList,
        top_k: int | None = None,
        **options: Unpack[RerankOptions],
    ) -> Hits:
        """Score candidates, and return each once. FAISS's filler -1 is skipped.

        Options:
            mask, cls, cls_weight, where, min_score, group_by, group_size, metadata: as
                for `search`.
            shortlist: read only this many of them, the best by the sketch, or "auto".
            recall: with a shortlist of "auto", as for `search`.
            depth: score only the first `depth` candidates. The rest follow in their order.
            skip_missing: leave out unknown ids instead of raising KeyError.
        """
        request = _request.rerank(
            self._width, True, query, candidates, top_k=top_k, **options
        )
        return self._query(request)[0]

    def rerank_batch(
        self,
        queries: Embeddings,
        candidates: Iterable[IdList],
        top_k: int | None = None,
        **options: Unpack[RerankOptions],
    ) -> list[Hits]:
        """`rerank` for several queries, each with its own candidates."""
        request = _request.rerank(
            self._width, False, queries, candidates, top_k=top_k, **options
        )
        return self._query(request)

    async def rerank_async(
        self,
        query: Embeddings,
        candidates: IdList,
        top_k: int | None = None,
        **options: Unpack[RerankOptions],
    ) -> Hits:
        """`rerank` that does not block the event loop."""
        request = _request.rerank(
            self._width, True, query, candidates, top_k=top_k, **options
        )
        return (await _in_thread(partial(self._query, request)))[0]

    def explain(self, query: Embeddings, id: Id, *, mask: Any = None) -> Explanation:
        """Give each query token's most similar token in one document."""
        tokens = _embeddings.queries(query, mask, None, self._width, one=True)
        return self._explain(tokens, _inputs.ids(id))

    def read(self, ids: IdList, *, padded: bool = False) -> Batch:
        """Return documents' vectors, with the tokens packed or padded with zeros."""
        return self._read(_inputs.ids(ids), padded)

    def lengths(self, ids: IdList) -> Array:
        """Return documents' numbers of tokens, without reading them."""
        return self._lengths(_inputs.ids(ids))

    def put(
        self,
        ids: IdList,
        documents: Embeddings = None,
        *,
        mask: Any = None,
        cls: Any = None,
        metadata: Objects = None,
        replace: Filter | None = None,
    ) -> None:
        """Insert or replace documents in one commit, which is durable when it returns.

        They are held in memory until then, so give a large corpus in parts. `ids` may be
        None if the documents come with their ids, as in a dict of id to matrix.

        Args:
            metadata: a dict for each document, as a list, a frame or a dict by id. Without
                it, or with None for a dict, a document keeps the metadata that it has.
            replace: a filter. The same commit deletes the other documents that match it.
        """
        entries = _documents.each(ids, documents, mask, cls)
        pairs = list(_documents.with_metadata(entries, metadata))
        self._put(_documents.put(pairs, self._width), _filter(replace, "replace"))
        if not self._has_shape:
            self._learn_shape(self.info())

    def update_metadata(
        self, ids: IdList, changes: Objects, *, skip_missing: bool = False
    ) -> Array:
        """Set top-level fields in one commit, and return which documents were there.

        `changes` is one dict for all, or a dict for each id as in `put`. None removes a field.
        An unknown id raises KeyError and changes nothing, unless `skip_missing` is set.
        """
        if not isinstance(changes, Mapping):
            ids = _inputs.in_order(ids, "the ids")
        given = _inputs.ids(ids)
        return self._update(
            given, _documents.changes(given, changes), bool(skip_missing)
        )

    @overload
    def delete(self, ids: IdList, *, skip_missing: bool = False) -> Array: ...

    @overload
    def delete(self, *, where: Filter) -> int: ...

    def delete(
        self,
        ids: IdList = None,
        *,
        where: Filter | None = None,
        skip_missing: bool = False,
    ) -> Array | int:
        """Delete documents in one commit, by their ids or by a filter.

        With `ids`, return which of them were there. An unknown id raises KeyError and
        deletes nothing, unless `skip_missing` is set. With `where`, return how many matched.
        """
        if (ids is None) == (where is None) or isinstance(ids, Mapping):
            raise TypeError("delete takes either ids, or a filter as `where=`")
        if where is not None:
            return self._delete_where(_metadata.one_filter(where, "where"))
        return self._delete(_inputs.ids(ids), bool(skip_missing))

    def metadata(
        self,
        ids: IdList,
        fields: Iterable[str] | None = None,
        *,
        skip_missing: bool = False,
    ) -> list[Any]:
        """Return a dict for each document, with all of its metadata or only some fields.

        An unknown id raises KeyError. With `skip_missing`, it gives None instead.
        """
        names = None if fields is None else _metadata.fields(fields, "fields")
        return self._metadata(_inputs.ids(ids), names, bool(skip_missing))

    def ids(self, where: Filter | None = None) -> Iterator[Id]:
        """Yield the ids of all documents, or of the documents that match a filter.

        They are fetched a page at a time, while writes go on. A document that is there
        and matches throughout comes exactly once.
        """
        fetch = partial(self._list, where=_filter(where, "where"), limit=PAGE_LENGTH)

        def each(page: Page) -> Iterator[Id]:
            yield from page.ids
            while page.next:
                page = fetch(cursor=page.next)
                yield from page.ids

        return each(fetch())  # so that a bad filter is refused at once

    def count(self, where: Filter | None = None) -> int:
        """Count all documents, or the documents that match a filter."""
        return self._list(where=_filter(where, "where"), count_only=True).total

    @abstractmethod
    def refresh(self) -> None:
        """Serve the latest commit. An engine needs this only with `manual_refresh`."""

    @abstractmethod
    def info(self) -> dict[str, Any]:
        """Describe the store and how it is read, with the keys of Go's `gds.Info`."""

    @abstractmethod
    def stats(self) -> dict[str, Any]:
        """Return counters and latencies, with the keys of Go's `gds.Stats`."""

    @abstractmethod
    def close(self) -> None:
        """Free what the engine holds. Tensors stay valid. Closing again does nothing."""

    def __len__(self) -> int:
        return int(self.info()["store"]["documents"])

    def __contains__(self, id: Id) -> bool:
        return bool(self._contains(_inputs.ids([id]))[0])

    def __bool__(self) -> bool:
        return True  # an empty store too

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _learn_shape(self, info: dict[str, Any]) -> None:
        store = info["store"]
        self._width, self._string_ids = store["shape"]["bow"], store["named"]
        self._has_shape = any(store["shape"].values())

    @abstractmethod
    def _query(self, request: Request) -> list[Hits]:
        """Search or re-rank, and return the hits of each query."""

    @abstractmethod
    def _explain(self, query: Vectors, id: Ids) -> Explanation: ...

    @abstractmethod
    def _read(self, ids: Ids, padded: bool) -> Batch: ...

    @abstractmethod
    def _lengths(self, ids: Ids) -> Array: ...

    @abstractmethod
    def _contains(self, ids: Ids) -> Array: ...

    @abstractmethod
    def _metadata(self, ids: Ids, fields: object, skip_missing: bool) -> list[Any]: ...

    @abstractmethod
    def _list(self, **listing: Any) -> Page: ...

    @abstractmethod
    def _put(self, put: Put, replace: Filter | None) -> None: ...

    @abstractmethod
    def _update(self, ids: Ids, changes: list[str], skip_missing: bool) -> Array: ...

    @abstractmethod
    def _delete_where(self, where: Filter) -> int: ...

    @abstractmethod
    def _delete(self, ids: Ids, skip_missing: bool) -> Array: ...
