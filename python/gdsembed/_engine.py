"""The engine in this process."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np

from . import _abi, _embeddings, _inputs, _metadata, _native, _request, _results
from ._base import BaseEngine, Page
from ._cache import Cache
from ._documents import Put
from ._inputs import Array, Embeddings, IdList, Ids, Vectors
from ._metadata import Filter
from ._native import Handle, Path, Progress, call
from ._prefetch import Prefetch
from ._request import Request, RerankOptions, SearchOptions
from ._results import Batch, Explanation, Hits
from ._tensor import borrow

if TYPE_CHECKING:
    from typing_extensions import Unpack

Encoding = Literal["fp16", "int8", "4bit", "2bit", "1bit"]


class OpenOptions(TypedDict, total=False):
    io: Literal["auto", "cufile", "uring", "pread"]
    buffered: bool
    skip_checksums: bool
    cache_bytes: int
    arena_bytes: int
    pool_bytes: int
    merge_gap: int
    io_depth: int
    queues: int
    read_timeout: float
    write_wait: float | None
    manual_refresh: bool
    manual_retraining: bool
    workers: int
    cpus: Sequence[int]


def open(
    path: Path,
    device: Any = "auto",
    *,
    create: bool = False,
    model: str | None = None,
    **options: Unpack[OpenOptions],
) -> Engine:
    """Open a store.

    Args:
        device: "cpu", "cuda:N", a torch device, or "auto" for a GPU if there is one.
        create: make an empty store if there is none. Its first put fixes the widths of the
            vectors and the kind of id. The new store records `model`.
        model: raise WrongModelError unless the store records this model's name.
        options: the fields of Go's `gds.Options`, with sizes in bytes and times in seconds.
            `cache_bytes` keeps popular documents on the device, and `buffered` reads
            through the page cache. A write waits its turn behind other writers, for at
            most `write_wait` seconds if that is given. Each call sees every commit that
            was durable before it began, unless `manual_refresh` keeps the engine on one
            commit until it writes or you call `refresh`.
    """
    return Engine(path, device, create=bool(create), model=model, **options)


class Engine(BaseEngine):
    """A store on this machine, from `gdsembed.open` or `gdsembed.create`."""

    def __init__(self, path: Path, device: Any = "auto", **options: Any) -> None:
        settings = _native.options(device=str(device), **options)
        self._handle = call("gds_open", _native.path(path), settings, result=Handle)
        self._learn_shape(self.info())
        self._native_query = _native.query_function()
        self.cache = Cache(self._handle, self._width)

    def prefetch(
        self,
        query: Embeddings,
        top_k: int | None = None,
        **options: Unpack[RerankOptions],
    ) -> Prefetch:
        """Start a `rerank` before its candidates are final, to hide the disk's time."""
        request = _request.rerank(self._width, True, query, [], top_k=top_k, **options)
        given = _native.vectors(request.queries), request.options.json
        handle = call("gds_prefetch_query", self._handle, *given, result=Handle)
        return Prefetch(handle, self._handle)

    def read_into(self, ids: IdList, *, bow: Any = None, cls: Any = None) -> Array:
        """Read into your own float16 tensors on the engine's device, and return lengths.

        `bow` is [rows, width] for packed tokens, or [documents, tokens, width] for padded
        ones. Either tensor may have more rows than are needed. The call first waits for
        the work that is queued on the GPU.
        """
        given = _native.ids(_inputs.ids(ids))
        into = borrow(cls, "cls", writing=True), borrow(bow, "bow", writing=True)
        return call("gds_read_into", self._handle, given, *into, result=_native.lengths)

    def refresh(self) -> None:
        call("gds_refresh", self._handle)

    def compact(
        self,
        *,
        cluster: bool = False,
        encoding: Encoding | None = None,
        force: bool = False,
        bytes_per_second: int = 0,
        progress: Progress | None = None,
    ) -> None:
        """Reclaim the space of replaced and deleted documents, while reads and writes go on.

        Args:
            cluster: put similar documents side by side, for fewer reads.
            encoding: convert an fp16 store, for good. The conversion is tried on a sample
                first, and refused if its recall is poor or the store is too small to tell.
            force: convert even then.
            bytes_per_second: a cap on the rate, or 0 for none.
            progress: called now and then with the work done and the whole.
        """
        settings = _native.options(
            cluster=cluster,
            encoding=encoding,
            force=bool(force),
            bytes_per_second=bytes_per_second,
        )
        call("gds_compact", self._handle, settings, progress=progress)

    def build_sketch(
        self,
        queries: Embeddings = None,
        *,
        mask: Any = None,
        cls: Any = None,
        cls_weight: float | None = None,
        centroids: int = 0,
        residuals: bool = True,
        workers: int = 0,
        progress: Progress | None = None,
    ) -> None:
        """Build or replace the sketch that makes `search` fast.

        Args:
            queries: up to 1,024 real queries to measure the recall with, which
                `info()["store"]["sketch"]` then reports. They do not change the sketch.
            residuals: False saves 20 bytes of memory a token at width 128, and makes a
                search read many more documents. Later retrainings keep this choice.
        """
        given = None
        if queries is not None or cls is not None:
            vectors = _embeddings.queries(queries, mask, cls, self._width, one=False)
            given = _native.vectors(vectors)
        settings = _native.options(
            cls_weight=cls_weight,
            centroids=centroids,
            residuals=bool(residuals),
            workers=workers,
        )
        call("gds_build_sketch", self._handle, given, settings, progress=progress)

    def measure_recall(
        self,
        queries: Embeddings = None,
        top_k: int = 10,
        *,
        progress: Progress | None = None,
        **options: Unpack[SearchOptions],
    ) -> dict[str, Any]:
        """Compare `search_batch` with an exact scan, which reads the whole store once.

        The result has "recall" and "queries". Its "by_centroids", "by_residuals" and
        "by_records" are the mean numbers of documents that each stage scored.
        """
        request = _request.search(self._width, False, queries, top_k=top_k, **options)
        given = _native.vectors(request.queries), request.options.json
        sets = (ids and _native.ids(ids) for ids in (request.only, request.exclude))
        return call(
            "gds_measure_recall",
            self._handle,
            *given,
            *sets,
            result=_native.parsed,
            progress=progress,
        )

    def snapshot(self, path: Path) -> None:
        """Copy the commit that is being served to a new store, while writes go on."""
        call("gds_snapshot", self._handle, _native.path(path))

    def info(self) -> dict[str, Any]:
        return call("gds_info", self._handle, result=_native.parsed)

    def stats(self) -> dict[str, Any]:
        return call("gds_stats", self._handle, result=_native.parsed)

    def close(self) -> None:
        self._handle.close()

    def _query(self, request: Request) -> list[Hits]:
        (cls, bow, lengths), options, only, exclude, candidates, counts = request
        cancelled = _native.cancelled.get()
        found = self._native_query(
            cls,
            bow,
            lengths,
            only and only.flat,
            exclude and exclude.flat,
            candidates and candidates.flat,
            counts,
            self._handle.number,
            options.json,
            cancelled and cancelled.is_set,
        )
        return _results.hits(*found)

    def _explain(self, query: Vectors, id: Ids) -> Explanation:
        def matches(state: _abi.Call) -> Explanation:
            similarities = _native.array(state.scores, np.float32)
            return Explanation(_native.lengths(state), similarities)

        given = _native.vectors(query), _native.ids(id)
        return call("gds_explain", self._handle, *given, result=matches)

    def _read(self, ids: Ids, padded: bool) -> Batch:
        how = _abi.READ_PADDED if padded else _abi.READ_PACKED
        return _results.read(self._handle, ids, how)

    def _lengths(self, ids: Ids) -> Array:
        given = _native.ids(ids)
        return call("gds_lengths", self._handle, given, result=_native.lengths)

    def _contains(self, ids: Ids) -> Array:
        given = self._handle, _native.ids(ids)
        return call("gds_contains", *given, result=_native.flags, brief=True)

    def _metadata(self, ids: Ids, fields: object, skip_missing: bool) -> list[Any]:
        settings = _native.options(fields=fields, skip_missing=skip_missing)
        given, brief = _native.ids(ids), len(ids.given) <= _native.BRIEF_DOCUMENTS
        found = call(
            "gds_metadata",
            self._handle,
            given,
            settings,
            result=_native.parsed,
            brief=brief,
        )
        return list(found["metadata"])

    def _list(self, **listing: Any) -> Page:
        def page(state: _abi.Call) -> Page:
            ids = _native.found_ids(state)
            if isinstance(ids, str):
                return Page([*ids.split("\0")[:-1]], **_native.parsed(state))
            return Page(np.frombuffer(ids, np.int64).tolist(), **_native.parsed(state))

        return call(
            "gds_list", self._handle, _metadata.to_json(listing).encode(), result=page
        )

    def _put(self, put: Put, replace: Filter | None) -> None:
        given = _native.ids(put.ids), _native.vectors(put.vectors)
        where = None if replace is None else _metadata.to_json(replace).encode()
        call("gds_put_with", self._handle, *given, _native.lines(put.metadata), where)

    def _update(self, ids: Ids, changes: list[str], skip_missing: bool) -> Array:
        objects, skip = _metadata.as_list(changes), _metadata.to_json(skip_missing)
        settings = f'{{"changes":{objects},"skip_missing":{skip}}}'.encode()
        return call(
            "gds_update_metadata",
            self._handle,
            _native.ids(ids),
            settings,
            result=_native.flags,
        )

    def _delete_where(self, where: Filter) -> int:
        given = _metadata.to_json(where).encode()
        return int(
            call("gds_delete_where", self._handle, given, result=_native.parsed)[
                "count"
            ]
        )

    def _delete(self, ids: Ids, skip_missing: bool) -> Array:
        given = _native.ids(ids), skip_missing
        return call("gds_delete", self._handle, *given, result=_native.flags)
