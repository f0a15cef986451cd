"""A PyLate index. Write `gdsembed.pylate.Index(...)` in place of `indexes.PLAID(...)`."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

from pylate.indexes import PLAID
from pylate.indexes.base import Base

import gdsembed

from . import _documents, _native
from ._embeddings import entries
from ._engine import Encoding
from ._inputs import Array, Embeddings, Id, IdList, each_id, in_order, is_one_id, paired

__all__ = ["Index"]

ENCODINGS: dict[int, Encoding] = {
    1: "1bit",
    2: "2bit",
    4: "4bit",
    8: "int8",
    16: "fp16",
}
# These tune PLAID's training and search, which a store measures for itself.
PLAID_ONLY = {
    *inspect.signature(PLAID).parameters,
    # PLAID takes these for its Stanford backend, without naming them in its signature.
    "centroid_score_threshold",
    "embedding_size",
    "index_bsize",
    "ncells",
    "ndocs",
    "nranks",
    "search_batch_size",
}
# A store is made only in an empty folder. If the index's folder has other files, the
# store is made in this subfolder.
SUBFOLDER = "gdsembed-store"


def _has_files(folder: Path) -> bool:
    return folder.exists() and any(folder.iterdir())


class Index(Base):  # type: ignore[misc]
    """Keeps its store in `index_folder/index_name`, made by the first `add_documents`.

    Args:
        override: delete the store that is there. Other files in its folder are left, and the
            new store is then made in the subfolder `gdsembed-store`.
        nbits: bits for each value of a token: 1, 2, 4, 8 or 16, which loses nothing.
        options: passed to `gdsembed.open`. PLAID's other arguments are ignored.

    Attributes:
        engine: the `gdsembed.Engine`, or None while there is no store.
    """

    is_end_to_end_index = True

    def __init__(
        self,
        index_folder: str = "indexes",
        index_name: str = "colbert",
        override: bool = False,
        *,
        nbits: int = 16,
        device: str | list[str] | None = None,
        **options: Any,
    ) -> None:
        if nbits not in ENCODINGS:
            raise gdsembed.InvalidError(
                f"nbits is {nbits}: use one of {list(ENCODINGS)}"
            )
        self._path, self._encoding = Path(index_folder, index_name), ENCODINGS[nbits]
        self._options = {k: v for k, v in options.items() if k not in PLAID_ONLY}
        first_device = device[0] if isinstance(device, list) else device
        self._options["device"] = first_device or "auto"
        self.engine: gdsembed.Engine | None = None
        if any(self._path.glob("*plaid_ids*")):
            raise gdsembed.NotStoreError(
                f"{self._path} is a PLAID index: gdsembed.import_plaid copies it to a store"
            )
        if (self._path / SUBFOLDER).is_dir():
            self._path /= SUBFOLDER
        if override and _has_files(self._path):
            _native.call("gds_remove", _native.path(self._path))
            if _has_files(self._path):
                self._path /= SUBFOLDER
            self._path.mkdir(exist_ok=True)
        self._open()

    def _open(self) -> gdsembed.Engine | None:
        """Open the store once it exists. Another process may have made it."""
        if not self.engine and _has_files(self._path):
            self.engine = gdsembed.open(self._path, **self._options)
        return self.engine

    def add_documents(
        self, documents_ids: IdList, documents_embeddings: Embeddings, **_: Any
    ) -> Index:
        """Insert or replace documents. If an id is given twice, its last document stays."""
        given = _documents.each(documents_ids, documents_embeddings, None, None)
        documents = {entry.id: entry.tokens for entry in given}
        ids, tokens = list(documents), list(documents.values())
        if engine := self._open():
            engine.put(ids, tokens)
        elif documents:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self.engine = gdsembed.create(
                self._path, ids, tokens, encoding=self._encoding, **self._options
            )
        return self

    update_documents = add_documents

    def remove_documents(self, documents_ids: IdList) -> Index:
        """Delete documents. Unknown ids are ignored, as PLAID ignores them."""
        if engine := self._open():
            engine.delete(documents_ids, skip_missing=True)
        return self

    def __call__(
        self, queries_embeddings: Embeddings, k: int = 10, subset: Any = None
    ) -> list[list[dict[str, Id | float]]]:
        """Search. `subset` has the allowed ids of all queries, or a list for each."""
        engine = self._filled()
        alone = getattr(queries_embeddings, "ndim", 0) == 2
        queries = [e.tokens for e in entries(queries_embeddings, None, None, alone)]
        allowed = None
        if subset is not None:
            # Each part is read at once, since an iterator may fill the same array again.
            allowed = [
                next(each_id(part)) if is_one_id(part) else list(each_id(part))
                for part in ([subset] if is_one_id(subset) else subset)
            ]
        if allowed is None or list not in map(type, allowed):
            found = engine.search_batch(queries, k, only=allowed)
        else:
            in_order(subset, "the subsets")
            pairs = paired(queries, allowed, "queries", "subsets")
            found = [engine.search(query, k, only=ids) for query, ids in pairs]
        return [[{"id": id, "score": score} for id, score in hits] for hits in found]

    def get_documents_embeddings(
        self, documents_ids: list[IdList]
    ) -> list[list[Array]]:
        """Return the tokens of each list's documents."""
        return [
            [
                tokens.astype("float32")
                for tokens in self._filled().read(ids).documents()
            ]
            for ids in documents_ids
        ]

    def _filled(self) -> gdsembed.Engine:
        if engine := self._open():
            return engine
        raise gdsembed.InvalidError("the index is empty: add documents first")
