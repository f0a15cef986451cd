"""An engine behind gdsserve."""

from __future__ import annotations

import json
import os
import threading
from typing import Any

import numpy as np

from . import _results, _wire
from ._base import BaseEngine
from ._inputs import Array, Ids, Vectors
from ._native import Path
from ._request import Request
from ._results import Batch, Explanation, Hits
from ._tensor import Received
from ._wire import Answer

# The fields of an InfoRequest that one node can answer while other shards are down.
OWN_SHARD = False, None, True


def connect(
    url: str,
    *,
    token: str | None = None,
    timeout: float = 30,
    ca_file: Path | None = None,
    allow_partial: bool = False,
) -> RemoteEngine:
    """Use the store that a gdsserve serves, as you would a local one.

    Args:
        url: such as "http://127.0.0.1:8080".
        token: a bearer token. The default is the environment's GDSEMBED_TOKEN.
        timeout: each call's deadline in seconds, apart from `compact` and `snapshot`.
        ca_file: the certificates to trust for https, in place of the system's.
        allow_partial: in a cluster, rank without the shards that cannot answer instead
            of raising. The hits' `missing_shards` then lists them.
    """
    token = token or os.environ.get("GDSEMBED_TOKEN")
    return RemoteEngine(url, token, timeout, ca_file, allow_partial)


class RemoteEngine(BaseEngine):
    """A store behind a server, from `gdsembed.connect`. Its tensors are on the host.

    It also raises BusyError, AccessError and ConnectionError. No call is retried.
    In a cluster, each call sees every write that this object has made.
    """

    def __init__(
        self,
        url: str,
        token: str | None,
        timeout: float,
        ca_file: Path | None,
        allow_partial: bool = False,
    ) -> None:
        from ._http import Client  # here, since ssl is slow to import

        self._client = Client(url, token, timeout, ca_file)
        self._allow_partial, self._written = bool(allow_partial), Written()
        self._learn_shape(self._own_info())

    def compact(self, *, cluster: bool = False) -> None:
        """Reclaim space now. `cluster` also puts similar documents side by side."""
        self._client.call("Compact", _wire.message(bool(cluster)), endless=True)

    def snapshot(self) -> str:
        """Copy the store under the server's folder for snapshots, and return its name."""
        return Answer(self._client.call("Snapshot", b"", endless=True)).strings(1)[0]

    def refresh(self) -> None:
        self._written.add(self._call("Info", True).strings(8))

    def info(self) -> dict[str, Any]:
        answer = self._call("Info", False, self._written.token)
        return dict(json.loads(answer.strings(6)[0]))

    def stats(self) -> dict[str, Any]:
        return dict(json.loads(self._call("Info", *OWN_SHARD).strings(7)[0]))

    def close(self) -> None:
        self._client.close()

    def _own_info(self) -> dict[str, Any]:
        return dict(json.loads(self._call("Info", *OWN_SHARD).strings(6)[0]))

    def _call(self, method: str, *fields: bytes | float | None) -> Answer:
        return Answer(self._client.call(method, _wire.message(*fields)))

    def _rank(
        self, method: str, request: Request, *rest: bytes | int | None
    ) -> list[Hits]:
        queries, given = request.queries, request.options.by_name
        shared = given.get("top_k"), given.get("cls_weight"), given.get("shortlist")
        cluster = self._written.token, self._allow_partial
        answer = self._call(method, _wire.vectors(queries), *shared, *rest, *cluster)
        found, scores = answer.inner(1), answer.array(2, np.float32)
        # The answer decides the kind of id, since another store may have been swapped in.
        names, numbers = found.strings(2), found.array(1, np.int64)
        ids = names if names or self._string_ids and not len(numbers) else numbers
        scored = answer.array(4, np.bool_)
        if not len(scored):
            scored = np.ones(len(scores), bool)
        whole = Hits(ids, scores, scored, tuple(answer.array(5, np.int32).tolist()))
        return _results.split_hits(whole, answer.array(3, np.int32))

    def _query(self, request: Request) -> list[Hits]:
        option, counts = request.options.by_name.get, request.candidate_counts
        if counts is None:
            filters = _wire.ids(request.only), _wire.ids(request.exclude)
            return self._rank("Search", request, option("exact"), *filters)
        rest = option("depth"), option("skip_missing"), _wire.ids(request.candidates)
        return self._rank("Rerank", request, *rest, counts.tobytes())

    def _explain(self, query: Vectors, id: Ids) -> Explanation:
        fields = _wire.vectors(query), _wire.ids(id), self._written.token
        answer = self._call("Explain", *fields)
        return Explanation(answer.array(1, np.int32), answer.array(2, np.float32))

    def _read(self, ids: Ids, padded: bool) -> Batch:
        answer = self._call("Get", _wire.ids(ids), False, self._written.token)
        cls, bow = _matrix(answer.inner(1)), _matrix(answer.inner(2))
        lengths = answer.array(3, np.int32)
        if padded and bow is not None:
            keep = np.arange(lengths.max(initial=0)) < lengths[:, None]
            packed, bow = bow, np.zeros((*keep.shape, bow.shape[1]), np.float16)
            bow[keep] = packed
        tensors = [None if rows is None else Received(rows) for rows in (cls, bow)]
        return Batch(ids.given.copy(), tensors[0], tensors[1], lengths)

    def _lengths(self, ids: Ids) -> Array:
        answer = self._call("Get", _wire.ids(ids), True, self._written.token)
        return answer.array(3, np.int32)

    def _put(self, ids: Ids, documents: Vectors) -> None:
        answer = self._call("Put", _wire.ids(ids), _wire.vectors(documents))
        self._written.add(answer.strings(1))

    def _delete(self, ids: Ids, skip_missing: bool) -> Array:
        answer = self._call("Delete", _wire.ids(ids), skip_missing)
        self._written.add(answer.strings(2))
        return answer.array(1, np.bool_)


class Written:
    """The latest write that a client knows of in each of a cluster's shards."""

    def __init__(self) -> None:
        self.token: bytes | None = None
        self._sequences: dict[int, int] = {}
        self._lock = threading.Lock()

    def add(self, tokens: list[str]) -> None:
        """Take in tokens such as "0:17,1:4". A lone server gives none."""
        for token in tokens:
            with self._lock:
                for part in token.split(","):
                    shard, sequence = map(int, part.split(":"))
                    self._sequences[shard] = max(
                        sequence, self._sequences.get(shard, 0)
                    )
                self.token = b",".join(b"%d:%d" % p for p in self._sequences.items())


def _matrix(answer: Answer) -> Array | None:
    width = answer.number(2)
    return answer.array(1, np.float16).reshape(-1, width) if width else None
