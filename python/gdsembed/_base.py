"""The calls that an engine in this process and one behind a server have in common."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict, TypeVar

from . import _documents, _embeddings, _inputs, _native
from ._errors import InvalidError
from ._inputs import Array, Embeddings, Id, IdList, Ids, Vectors, integer
from ._results import Batch, Explanation, Hits

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

T = TypeVar("T")
AUTO_SHORTLIST = -1


class SearchOptions(TypedDict, total=False):
    mask: Any
    cls: Any
    cls_weight: float
    shortlist: int | None
    exact: bool
    only: IdList
    exclude: IdList


class RerankOptions(TypedDict, total=False):
    mask: Any
    cls: Any
    cls_weight: float
    shortlist: int | Literal["auto"] | None
    depth: int | None
    skip_missing: bool


class Scoring(NamedTuple):
    """The fields of gds_scoring, where 0 is the default."""

    top_k: int
    shortlist: int
    depth: int
    cls_weight: float
    exact: bool
    skip_missing: bool


def _count(value: Any, name: str) -> int:
    return 0 if value is None else integer(value, name, least=1)


def rerank_scoring(
    top_k: int | None,
    cls_weight: float = 0.5,
    shortlist: int | Literal["auto"] | None = None,
    depth: int | None = None,
    skip_missing: bool = False,
) -> Scoring:
    return Scoring(
        _count(top_k, "top_k"),
        AUTO_SHORTLIST if shortlist == "auto" else _count(shortlist, "shortlist"),
        _count(depth, "depth"),
        float(cls_weight),
        False,
        bool(skip_missing),
    )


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
        return self._plan_search(True, query, top_k, **options)()[0]

    def search_batch(
        self,
        queries: Embeddings = None,
        top_k: int = 10,
        **options: Unpack[SearchOptions],
    ) -> list[Hits]:
        """`search` for several queries. A document that they share is read once."""
        return self._plan_search(False, queries, top_k, **options)()

    async def search_async(
        self,
        query: Embeddings = None,
        top_k: int = 10,
        **options: Unpack[SearchOptions],
    ) -> Hits:
        """`search` that does not block the event loop."""
        return (await _in_thread(self._plan_search(True, query, top_k, **options)))[0]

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
            shortlist: read only so many, those that the sketch ranks best, or "auto".
            depth: score only the first so many. The rest follow in their order.
            skip_missing: leave out unknown ids instead of raising KeyError.
        """
        return self._plan_rerank(True, query, [candidates], top_k, **options)()[0]

    def rerank_batch(
        self,
        queries: Embeddings,
        candidates: Iterable[IdList],
        top_k: int | None = None,
        **options: Unpack[RerankOptions],
    ) -> list[Hits]:
        """`rerank` for several queries, each with its own candidates."""
        return self._plan_rerank(False, queries, candidates, top_k, **options)()

    async def rerank_async(
        self,
        query: Embeddings,
        candidates: IdList,
        top_k: int | None = None,
        **options: Unpack[RerankOptions],
    ) -> Hits:
        """`rerank` that does not block the event loop."""
        work = self._plan_rerank(True, query, [candidates], top_k, **options)
        return (await _in_thread(work))[0]

    def explain(self, query: Embeddings, id: Id, *, mask: Any = None) -> Explanation:
        """Give each query token's most similar token in one document."""
        return self._explain(self._queries(True, query, mask, None), _inputs.ids(id))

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
        """Serve what other engines and processes have committed."""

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

    def _queries(self, one: bool, tokens: Embeddings, mask: Any, cls: Any) -> Vectors:
        if one:
            return _embeddings.query(tokens, mask, cls, self._width)
        return _embeddings.flatten(_embeddings.entries(tokens, mask, cls), self._width)

    # A plan brings its inputs to the host on the caller's thread, whose CUDA stream they were made on.

    def _plan_search(
        self,
        one: bool,
        tokens: Embeddings,
        top_k: int,
        /,
        mask: Any = None,
        cls: Any = None,
        cls_weight: float = 0.5,
        shortlist: int | None = None,
        exact: bool = False,
        only: IdList = None,
        exclude: IdList = None,
    ) -> Callable[[], list[Hits]]:
        top_k, length = integer(top_k, "top_k", least=1), _count(shortlist, "shortlist")
        scoring = Scoring(top_k, length, 0, float(cls_weight), bool(exact), False)
        return partial(
            self._search,
            self._queries(one, tokens, mask, cls),
            scoring,
            None if only is None else _inputs.ids(only),
            None if exclude is None else _inputs.ids(exclude),
        )

    def _plan_rerank(
        self,
        one: bool,
        tokens: Embeddings,
        candidates: Iterable[IdList],
        top_k: int | None,
        /,
        mask: Any = None,
        cls: Any = None,
        **options: Any,
    ) -> Callable[[], list[Hits]]:
        def checked(part: IdList) -> IdList:
            if not one and _inputs.is_one_id(part):
                raise InvalidError("a batch needs a list of candidates for each query")
            if options.get("depth"):
                _inputs.in_order(part, "the candidates")
            return part

        lists = _inputs.in_order(candidates, "the lists of candidates")
        ids, lengths = _inputs.joined(map(checked, lists))
        queries = self._queries(one, tokens, mask, cls)
        scoring = rerank_scoring(top_k, **options)
        return partial(self._rerank, queries, scoring, ids, lengths)

    @abstractmethod
    def _search(
        self, queries: Vectors, scoring: Scoring, only: Ids | None, exclude: Ids | None
    ) -> list[Hits]: ...

    @abstractmethod
    def _rerank(
        self, queries: Vectors, scoring: Scoring, ids: Ids, lengths: Array
    ) -> list[Hits]: ...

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
