"""A re-rank that starts before its candidates are final."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import _abi, _inputs, _native, _results
from ._inputs import IdList
from ._native import Handle, call
from ._results import Hits

if TYPE_CHECKING:
    from typing_extensions import Self


class Prefetch:
    """Reads and scores guesses in the background, from `Engine.prefetch`.

    Attributes:
        hit_rate: after `finish`, the share of its candidates that were scored early.
    """

    def __init__(self, handle: Handle, engine: Handle) -> None:
        self._handle, self._engine = handle, engine
        self.hit_rate = 0.0

    def add(self, ids: IdList) -> None:
        """Hand over likely candidates, and return at once."""
        call("gds_prefetch_add", self._handle, _native.ids(_inputs.ids(ids)))

    def finish(self, candidates: IdList) -> Hits:
        """Return what `rerank` would, reading only the documents without a score yet."""

        def hits(state: _abi.Call) -> Hits:
            report = _native.parsed(state)
            self.hit_rate = report["hits"] / max(report["candidates"], 1)
            scores, scored, counts = map(
                _native.copied, (state.scores, state.flags, state.lengths)
            )
            return _results.hits(
                _native.found_ids(state), scores, scored, counts, state.json.decode()
            )[0]

        given = _native.ids(_inputs.ids(candidates))
        return call("gds_prefetch_finish", self._handle, given, result=hits)

    def cancel(self) -> None:
        """Stop the background work."""
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()
