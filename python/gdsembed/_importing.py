"""Making a store from another engine's index, a table or a PyTorch file."""

from __future__ import annotations

import json
import os
import pickle
from collections.abc import Iterable, Iterator, Mapping
from itertools import tee
from pathlib import Path as FilePath
from typing import Any, NoReturn

import numpy as np

from ._create import create
from ._engine import Engine
from ._errors import InvalidError
from ._inputs import TOKEN_KEYS, Array, Id, IdList, to_numpy
from ._native import Path

PYLATE_IDS = "plaid_ids_to_documents_ids"


def import_torch(
    path: Path, source: Path, ids: IdList = None, **options: Any
) -> Engine:
    """Make a store from a file of `torch.save`, without running any code of its pickle.

    It holds what `create` takes as documents, or a dictionary of matrices by id.
    `options` are those of `create`.
    """
    documents = _load_torch(source)
    if isinstance(documents, Mapping) and not set(TOKEN_KEYS) & set(documents):
        if ids is not None:
            raise InvalidError(f"the keys in {source} are the ids: give no others")
        ids, documents = list(documents), documents.values()
    return create(path, ids, documents, **options)


def _load_torch(source: Path) -> Any:
    import torch

    if torch.__version__ < "2.6":
        raise InvalidError("a file can run code in a PyTorch that is older than 2.6")
    try:
        return torch.load(os.fspath(source), "cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InvalidError(f"{source} holds more than tensors") from None


def import_plaid(
    path: Path, source: Path, ids: IdList = None, **options: Any
) -> Engine:
    """Make a store from an index of FastPlaid, PyLate or ColBERT. The last needs PyTorch.

    Tokens are decoded as the index decodes them. No code of its pickles is run.

    Args:
        ids: one for each of the index's numbers. By default a PyLate index keeps its ids,
            and the others their numbers.
        options: those of `create`.
    """
    folder = FilePath(source)
    names = _pylate_ids(folder) if ids is None else dict(enumerate(ids))
    if (folder / "fast_plaid_index").is_dir():
        folder /= "fast_plaid_index"
    index = _PlaidIndex(folder)
    count = sum(map(len, index.lengths))
    if names is not None and (
        max(names, default=-1) >= count or ids is not None and len(names) != count
    ):
        raise InvalidError(f"{len(names)} ids do not fit the {count} documents")
    # ColBERT deletes a document by leaving it without tokens.
    documents = (
        (number if names is None else names[number], tokens)
        for number, tokens in enumerate(index.documents())
        if (names is None or number in names) and (len(tokens) or not index.is_colbert)
    )
    first, second = tee(documents)
    return create(
        path, (id for id, _ in first), (tokens for _, tokens in second), **options
    )


class _PlainUnpickler(pickle.Unpickler):
    """A pickle can call only what it looks up here."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise InvalidError(f"the pickle of ids needs {module}.{name}, which is not run")


def _pylate_ids(folder: FilePath) -> dict[int, Id] | None:
    if (folder / f"{PYLATE_IDS}.sqlite").exists():
        raise InvalidError(f"an older PyLate keeps the ids of {folder}: give `ids`")
    if not (file := folder / f"{PYLATE_IDS}.pkl").exists():
        return None
    with file.open("rb") as pickled:
        return {int(n): id for n, id in _PlainUnpickler(pickled).load().items()}


class _PlaidIndex:
    """A token is its centroid plus the weights of its buckets, scaled to length 1."""

    def __init__(self, folder: FilePath) -> None:
        self._folder, self.is_colbert = folder, (folder / "buckets.pt").exists()
        if self.is_colbert:
            weights = to_numpy(_load_torch(folder / "buckets.pt")[1])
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
            return to_numpy(_load_torch(self._folder / f"{name}.pt"))
        return np.asarray(np.load(self._folder / f"{name}.npy", mmap_mode="r"))

    def _chunks(self) -> Iterable[tuple[str, list[int]]]:
        """Return the start of each pair of files' names, and their documents' lengths."""
        chunks = {f"{i}.": lengths for i, lengths in enumerate(self.lengths)}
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


def import_arrow(
    path: Path,
    source: Any,
    *,
    id_column: str | None = "id",
    bow_column: str | None = None,
    cls_column: str | None = None,
    **options: Any,
) -> Engine:
    """Make a store from a table with a document in each row. It needs pyarrow.

    Args:
        source: a LanceDB table, a Lance or pyarrow dataset, or anything that gives an
            Arrow stream, such as a pyarrow, pandas, Polars or DuckDB table.
        id_column: None counts from 0.
        bow_column: the token vectors. By default "bow", or the only column of matrices.
        cls_column: one more vector for each document. By default "cls", if there is one.
        options: those of `create`.
    """
    from ._arrow import Table  # here, since pyarrow is optional

    table = Table(source)
    columns = table.choose(id_column, bow_column, cls_column)
    rows = tee(table.rows(*columns), sum(name is not None for name in columns))
    copies = iter(rows)
    ids, bow, cls = (
        None if name is None else _field(next(copies), i)
        for i, name in enumerate(columns)
    )
    return create(path, ids, bow, cls=cls, **options)


def _field(rows: Iterator[tuple[Any, ...]], i: int) -> Iterator[Any]:
    return (row[i] for row in rows)
