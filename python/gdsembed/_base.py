"""The calls that an engine in this process and one behind a server have in common."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from . import _documents, _embeddings, _inputs, _native, _request
from ._inputs import Array, Embeddings, Id, IdList, Ids, Vectors
from ._request import Request, RerankOptions, SearchOptions
from ._results import Batch, Explanation, Hits

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

T = TypeVar("T")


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


class BaseEngine(ABC):
    """A store that can be searched and changed. Any number of threads may use it.

    Embeddings are NumPy arrays or torch tensors of any float type, on any device. Several
    are a list of [tokens, width] arrays, or a padded [count, tokens, width] batch. `mask`
    is a batch's attention mask; without one, its rows of zeros are left out. `cls` gives
    one more vector for each, for a store that has those.
    """

    _width: int  # of the store's tokens
    _string_ids: bool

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
            shortlist: how many documents to read. The default was measured for the store.
            exact: read every document, as a store without a sketch always does.
            only, exclude: the ids that may, or may not, be found.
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
            mask, cls, cls_weight: as for `search`.
            shortlist: read only this many of them, the best by the sketch, or "auto".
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
    ) -> None:
        """Insert or replace documents in one commit, which is durable when it returns.

        They are held in memory until then, so give a large corpus in parts. `ids` may be
        None if the documents come with their ids, as in a dict of id to matrix.
        """
        self._put(*_documents.flattened(ids, documents, mask, cls, self._width))

    def delete(self, ids: IdList, *, skip_missing: bool = False) -> Array:
        """Delete documents in one commit, and return which of them were there.

        An unknown id raises KeyError and deletes nothing, unless `skip_missing` is set.
        """
        return self._delete(_inputs.ids(ids), bool(skip_missing))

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

    def __bool__(self) -> bool:
        return True  # an empty store too

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _learn_shape(self, info: dict[str, Any]) -> None:
        store = info["store"]
        self._width, self._string_ids = store["shape"]["bow"], store["named"]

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
    def _put(self, ids: Ids, documents: Vectors) -> None: ...

    @abstractmethod
    def _delete(self, ids: Ids, skip_missing: bool) -> Array: ...
