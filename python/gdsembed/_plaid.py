"""Reading the indexes of FastPlaid, PyLate and ColBERT."""

from __future__ import annotations

import json
import pickle
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from ._errors import InvalidError
from ._inputs import Array, Id, to_numpy
from ._saved import load_torch

PYLATE_IDS = "plaid_ids_to_documents_ids"


class _NumberType:
    """Stands in for numpy.dtype in a pickle, whose own code is never run."""

    def __init__(self, code: str, *_: Any) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.is_big_endian = state[1] == ">"


def _numpy_id(kind: _NumberType, data: bytes) -> Id:
    if kind.is_big_endian or kind.code[0] not in "iuU":
        raise InvalidError(f"the pickle has an id of NumPy's type {kind.code}")
    if kind.code[0] == "U":
        return data.decode("utf-32-le")
    return int.from_bytes(data, "little", signed=kind.code[0] == "i")


class _PlainUnpickler(pickle.Unpickler):
    """A pickle can call only what `find_class` returns."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("dtype", "scalar"):
            return _NumberType if name == "dtype" else _numpy_id
        raise InvalidError(f"the pickle of ids needs {module}.{name}, which is not run")


def pylate_ids(folder: Path) -> dict[int, Id] | None:
    """Return PyLate's ids by document number, or None for another kind of index."""
    if (folder / f"{PYLATE_IDS}.sqlite").exists():
        raise InvalidError(f"an older PyLate keeps the ids of {folder}: give `ids`")
    if not (file := folder / f"{PYLATE_IDS}.pkl").exists():
        return None
    with file.open("rb") as pickled:
        added = {int(n): id for n, id in _PlainUnpickler(pickled).load().items()}
    # PyLate keeps both versions of an id that is added again. The later version is current.
    latest = {str(id): number for number, id in sorted(added.items())}
    return {number: added[number] for number in latest.values()}


def plaid_metadata(folder: Path, count: int) -> Iterator[dict[str, Any] | None]:
    """Yield each document's row of FastPlaid's metadata.db, or None without that file."""
    if not (file := folder / "metadata.db").exists():
        yield from [None] * count
        return
    import sqlite3  # here, since some builds of Python lack it

    try:
        with closing(
            sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro", uri=True)
        ) as db:
            numbers = "SELECT COUNT(*), MAX(_subset_) + 1 FROM METADATA"
            rows, end = db.execute(numbers).fetchone()
            if rows != count or (end or 0) != count:
                raise InvalidError(
                    f"{file} has {rows} rows for {count} documents: give your own"
                    " `metadata`, or metadata=None to do without"
                )
            cursor = db.execute("SELECT * FROM METADATA ORDER BY _subset_")
            names = [column[0] for column in cursor.description]
            times = {name for name in names if _holds_times(db, name)}
            for row in cursor:  # a field that a document was not given is NULL
                yield {
                    name: datetime.fromisoformat(value) if name in times else value
                    for name, value in zip(names, row, strict=True)
                    if value is not None and name != "_subset_"
                }
    except sqlite3.Error as error:
        raise InvalidError(f"{file}: {error}") from None


def _holds_times(db: Any, name: str) -> bool:
    """Say whether all of a column's values are text as sqlite3 writes it for a datetime."""
    column = '"' + name.replace('"', '""') + '"'
    values = db.execute(f"SELECT {column} FROM METADATA WHERE {column} IS NOT NULL")
    try:
        return all(str(datetime.fromisoformat(text)) == text for (text,) in values)
    except (TypeError, ValueError):
        return False


class PlaidIndex:
    """A token is its centroid plus the weights of its buckets, scaled to length 1."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.is_colbert = folder, (folder / "buckets.pt").exists()
        if self.is_colbert:
            weights = to_numpy(load_torch(folder / "buckets.pt")[1])
        elif (folder / "bucket_weights.npy").exists():
            weights = self._load("bucket_weights")
        else:
            raise InvalidError(f"{folder} is no index of FastPlaid, PyLate or ColBERT")
        self._centroids = self._load("centroids").astype(np.float32)
        # Buckets' numbers are written lowest bit first, into bytes that fill from the top.
        bits = len(weights).bit_length() - 1
        each_byte = np.unpackbits(np.arange(256, dtype=np.uint8)).reshape(256, -1, bits)
        self._weights = weights.astype(np.float32)[each_byte @ (1 << np.arange(bits))]
        chunks = range(self._json("metadata")["num_chunks"])
        self.lengths = [self._json(f"doclens.{i}") for i in chunks]

    def _json(self, name: str) -> Any:
        return json.loads((self._folder / f"{name}.json").read_bytes())

    def _load(self, name: str) -> Array:
        if self.is_colbert:
            return to_numpy(load_torch(self._folder / f"{name}.pt"))
        return np.asarray(np.load(self._folder / f"{name}.npy", mmap_mode="r"))

    def _chunks(self) -> Iterable[tuple[str, list[int]]]:
        """Return each chunk's prefix of file names, and its documents' lengths."""
        # FastPlaid never merges the files of a chunk that deletes have emptied.
        chunks = {f"{i}.": lengths for i, lengths in enumerate(self.lengths) if lengths}
        present = [(self._folder / f"{start}codes.npy").exists() for start in chunks]
        if self.is_colbert or all(present):
            return chunks.items()
        if any(present):
            raise InvalidError(f"open {self._folder} in FastPlaid to finish a change")
        return [("merged_", [n for lengths in self.lengths for n in lengths])]

    def documents(self) -> Iterator[Array]:
        for start, lengths in self._chunks():
            codes, buckets = (self._load(start + n) for n in ("codes", "residuals"))
            if min(len(codes), len(buckets)) < sum(lengths):
                raise InvalidError(f"{self._folder}/{start}codes lacks some tokens")
            for length in lengths:
                tokens = self._centroids[codes[:length]]
                tokens += self._weights[buckets[:length]].reshape(tokens.shape)
                norms = np.linalg.norm(tokens, axis=1, keepdims=True)
                yield tokens / np.maximum(norms, 1e-12)
                codes, buckets = codes[length:], buckets[length:]
