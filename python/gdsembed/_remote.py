"""An engine behind gdsserve."""

from __future__ import annotations

import json
import threading
import time
from typing import Any

import numpy as np

from . import _metadata, _results
from ._base import BaseEngine, Page
from ._collections import Collections, checked_name
from ._documents import Put
from ._errors import InvalidError, NotFoundError
from ._inputs import Array, Ids, Vectors
from ._metadata import Filter
from ._native import Path
from ._request import Request
from ._results import Batch, Explanation, Hits
from ._tensor import Received

STAGES = "by_centroids", "by_residuals", "by_records"


def connect(
    url: str,
    *,
    collection: str | None = None,
    create: bool = False,
    token: str | None = None,
    timeout: float = 30,
    ca_file: Path | None = None,
    allow_partial: bool = False,
) -> RemoteEngine:
    """Use the store that a gdsserve serves, as you would a local one.

    Args:
        url: such as "http://127.0.0.1:8080".
        collection: the name of a collection, if the server was started with --root.
        create: make that collection if there is none. Its first put fixes the widths
            of the vectors and the kind of id.
        token: a bearer token. The default is the environment's GDSEMBED_TOKEN.
        timeout: the seconds that a call may take, with its retries. `compact` and
            `snapshot` may run for longer.
        ca_file: the certificates to trust for https, in place of the system's.
        allow_partial: in a cluster, rank without the shards that cannot answer instead
            of raising. The hits' `missing_shards` then lists them.
    """
    if collection is not None:
        checked_name(collection)
    if create:
        if collection is None:
            raise InvalidError("create needs the name of a collection")
        server = Collections(url, token=token, timeout=timeout, ca_file=ca_file)
        server.create(collection)
    return RemoteEngine(url, token, timeout, ca_file, allow_partial, collection)


class RemoteEngine(BaseEngine):
    """A store behind a server, from `gdsembed.connect`. Its tensors are on the host.

    While the server is busy or restarting, a call is retried until its timeout. It then
    raises BusyError, or ConnectionError if the server itself gave no answer.
    In a cluster, each call sees every write that this object has made.
    """

    def __init__(
        self,
        url: str,
        token: str | None,
        timeout: float,
        ca_file: Path | None,
        allow_partial: bool = False,
        collection: str | None = None,
    ) -> None:
        from ._client import Client  # here, so that only clients import its libraries

        self._client = Client(url, token, timeout, ca_file, collection)
        self._allow_partial, self._written = bool(allow_partial), Written()
        self._learn_shape(json.loads(self._client.call("Info", local=True).info_json))

    def compact(self, *, cluster: bool = False) -> None:
        """Reclaim space now. `cluster` also puts similar documents side by side."""
        self._client.call("Compact", cluster=bool(cluster))

    def snapshot(self) -> str:
        """Copy the store under the server's folder for snapshots, and return its name."""
        return str(self._client.call("Snapshot").name)

    def refresh(self) -> None:
        covered = self._written.token
        self._written.add(self._client.call("Info", refresh=True).token, covered)

    def info(self) -> dict[str, Any]:
        return dict(json.loads(self._ask("Info").info_json))

    def stats(self) -> dict[str, Any]:
        return dict(json.loads(self._client.call("Info", local=True).stats_json))

    def close(self) -> None:
        self._client.close()

    def _learn_shape(self, info: dict[str, Any]) -> None:
        super()._learn_shape(info)
        # The server gives documents without tokens the width of its current store.
        self._width = 0

    def _ask(self, method: str, **fields: Any) -> Any:
        """Make a call that reads, and that sees this object's writes."""
        return self._client.call(method, after=self._written.token, **fields)

    def _query(self, request: Request) -> list[Hits]:
        fields = request.options.by_name | {"queries": _vectors(request.queries)}
        for name in ("only", "exclude", "candidates"):
            if (ids := getattr(request, name)) is not None:
                fields[name] = _ids(ids)
        if request.candidate_counts is not None:
            fields["lengths"] = request.candidate_counts.tolist()
        method = "Search" if request.candidates is None else "Rerank"
        answer = self._ask(method, allow_partial=self._allow_partial, **fields)
        # The answer decides the kind of id, since another store may have been swapped in.
        names, numbers = list(answer.ids.names), _array(answer.ids.numbers, np.int64)
        found = names if names or self._string_ids and not len(numbers) else numbers
        scores = _array(answer.scores, np.float32)
        scored = (
            _array(answer.scored, bool) if answer.scored else np.ones(len(scores), bool)
        )
        whole = Hits(found, scores, scored, tuple(answer.missing_shards))
        whole._stages = {stage: getattr(answer, stage)[:] for stage in STAGES}
        if fields.get("metadata", False) is not False:
            whole.metadata = _objects(answer.metadata)
        return _results.split_hits(whole, _array(answer.lengths, np.int32))

    def _explain(self, query: Vectors, id: Ids) -> Explanation:
        answer = self._ask("Explain", query=_vectors(query), id=_ids(id))
        tokens = _array(answer.tokens, np.int32)
        return Explanation(tokens, _array(answer.similarities, np.float32))

    def _read(self, ids: Ids, padded: bool) -> Batch:
        answer = self._ask("Get", ids=_ids(ids))
        cls, bow = _rows(answer.cls), _rows(answer.bow)
        lengths = _array(answer.lengths, np.int32)
        if padded and bow is not None:
            keep = np.arange(lengths.max(initial=0)) < lengths[:, None]
            packed, bow = bow, np.zeros((*keep.shape, bow.shape[1]), np.float16)
            bow[keep] = packed
        tensors = [None if rows is None else Received(rows) for rows in (cls, bow)]
        return Batch(ids.given.copy(), tensors[0], tensors[1], lengths)

    def _lengths(self, ids: Ids) -> Array:
        answer = self._ask("Get", ids=_ids(ids), lengths_only=True)
        return _array(answer.lengths, np.int32)

    def _contains(self, ids: Ids) -> Array:
        answer = self._ask("Get", ids=_ids(ids), lengths_only=True, skip_missing=True)
        return _array(answer.lengths, np.int32) >= 0

    def _metadata(self, ids: Ids, fields: object, skip_missing: bool) -> list[Any]:
        answer = self._ask(
            "GetMetadata", ids=_ids(ids), fields=fields, skip_missing=skip_missing
        )
        return _objects(answer.metadata)

    def _list(self, **listing: Any) -> Page:
        page = self._ask("List", **listing)
        return Page([*page.ids.names, *page.ids.numbers], page.next, page.total)

    def _write(self, method: str, **fields: Any) -> Any:
        answer = self._client.call(method, **fields)
        self._written.add(answer.token)
        return answer

    def _put(self, put: Put, replace: Filter | None) -> None:
        documents = {"ids": _ids(put.ids), "documents": _vectors(put.vectors)}
        self._write("Put", **documents, metadata=put.metadata, replace=replace)

    def _update(self, ids: Ids, changes: list[str], skip_missing: bool) -> Array:
        answer = self._write(
            "UpdateMetadata", ids=_ids(ids), changes=changes, skip_missing=skip_missing
        )
        return _array(answer.present, bool)

    # If a server is killed between a delete's commit and its answer, the repeat finds the
    # documents gone. So each delete first notes what is there, and returns that in this case.

    def _delete_where(self, where: Filter) -> int:
        began, before = time.monotonic(), self.count(where)
        count = int(self._write("Delete", where=where).count)
        return (
            before if before and not count and self._restarted_since(began) else count
        )

    def _delete(self, ids: Ids, skip_missing: bool) -> Array:
        began, before = time.monotonic(), self._contains(ids)
        try:
            answer = self._write("Delete", ids=_ids(ids), skip_missing=skip_missing)
        except NotFoundError:
            may_be_repeat = before.all() and self._restarted_since(began)
            if may_be_repeat and not self._contains(ids).any():
                return before
            raise
        present = _array(answer.present, bool)
        found_gone = before.any() and not present.any()
        return before if found_gone and self._restarted_since(began) else present

    def _restarted_since(self, began: float) -> bool:
        """Say whether a server has forgotten the writes that it made after `began`."""
        uptime = self._client.call("Info", local=True).uptime
        return bool(0 < uptime < time.monotonic() - began)


class Written:
    """The latest write that a client knows of in each of a cluster's logs."""

    def __init__(self) -> None:
        self.token = ""
        self._sequences: dict[int, int] = {}
        self._lock = threading.Lock()

    def add(self, token: str, replaces: str = "") -> None:
        """Take in a token such as "0:17,1:4". A server outside a cluster gives an empty one.

        Args:
            replaces: an earlier token to forget, since it may name logs that are gone.
        """
        with self._lock:
            kept = self._sequences.items() - _parse(replaces)
            # After sorting, the greatest sequence number of each log comes last.
            self._sequences = dict(sorted(kept | _parse(token)))
            self.token = ",".join(f"{log}:{n}" for log, n in self._sequences.items())


def _parse(token: str) -> set[tuple[int, int]]:
    parts = (part.split(":") for part in token.split(",") if part)
    return {(int(log), int(sequence)) for log, sequence in parts}


def _ids(ids: Ids) -> dict[str, Any]:
    if isinstance(ids.given, list):
        return {"names": ids.given}
    return {"numbers": ids.given.tolist()}


def _vectors(vectors: Vectors) -> dict[str, Any]:
    fields: dict[str, Any] = {"lengths": vectors.lengths.tolist()}
    for name, rows in (("cls", vectors.cls), ("bow", vectors.bow)):
        if rows is not None:
            half = rows.dtype == np.float16
            fields[name] = {
                "values": rows.tobytes(),
                "width": rows.shape[1],
                "half": half,
            }
    return fields


def _objects(texts: Any) -> list[Any]:
    return list(json.loads(_metadata.as_list(texts)))


def _array(repeated: Any, dtype: type) -> Array:
    return np.array(repeated[:], dtype)


def _rows(matrix: Any) -> Array | None:
    if not matrix.width:
        return None
    return np.frombuffer(bytearray(matrix.values), np.float16).reshape(-1, matrix.width)
