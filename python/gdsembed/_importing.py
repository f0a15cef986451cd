"""Making a store from another engine's index, a table or a PyTorch file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import repeat, tee
from pathlib import Path as FilePath
from typing import Any

from . import _saved
from ._create import create
from ._engine import Engine
from ._errors import InvalidError
from ._inputs import IdList, each_id, in_order
from ._native import Path
from ._plaid import PlaidIndex, plaid_metadata, pylate_ids


def import_torch(
    path: Path, source: Path, ids: IdList = None, **options: Any
) -> Engine:
    """Make a store from a file of `torch.save`, without running any code of its pickle.

    The file holds what `create` takes as documents. Ids, masks and lengths that were saved
    with the vectors are used. `options` are passed to `create`.
    """
    documents = _saved.with_known_keys(
        _saved.load_torch(source), ids is not None, options.get("mask") is not None
    )
    return create(path, ids, documents, **options)


def import_plaid(
    path: Path, source: Path, ids: IdList = None, **options: Any
) -> Engine:
    """Make a store from an index of FastPlaid, PyLate or ColBERT. ColBERT's needs PyTorch.

    Tokens are decoded as the index decodes them. No code of its pickles is run. The rows
    of FastPlaid's metadata.db become the metadata. To leave them out, give `metadata=None`.

    Args:
        ids: one for each of the index's numbers. By default a PyLate index keeps its ids,
            and any other index keeps its numbers.
        options: passed to `create`.
    """
    folder = FilePath(source)
    names = (
        pylate_ids(folder)
        if ids is None
        else dict(enumerate(each_id(in_order(ids, "the ids"))))
    )
    if (folder / "fast_plaid_index").is_dir():
        folder /= "fast_plaid_index"
    index = PlaidIndex(folder)
    count = sum(map(len, index.lengths))
    if names is not None and (
        max(names, default=-1) >= count or ids is not None and len(names) != count
    ):
        raise InvalidError(f"{len(names)} ids do not fit the {count} documents")
    # ColBERT deletes a document by leaving it without tokens.
    rows = repeat(None) if "metadata" in options else plaid_metadata(folder, count)
    documents = (
        (number if names is None else names[number], tokens, row)
        for number, (row, tokens) in enumerate(
            zip(rows, index.documents(), strict=False)
        )
        if (names is None or number in names) and (len(tokens) or not index.is_colbert)
    )
    copies = tee(documents, 2 if "metadata" in options else 3)
    if "metadata" not in options:
        options["metadata"] = _field(copies[2], 2)
    return create(path, _field(copies[0], 0), _field(copies[1], 1), **options)


def import_arrow(
    path: Path,
    source: Any,
    *,
    id_column: str | None = "id",
    bow_column: str | None = None,
    cls_column: str | None = None,
    mask_column: str | None = None,
    metadata_columns: Iterable[str] | bool = False,
    **options: Any,
) -> Engine:
    """Make a store from a table with a document in each row. It needs pyarrow.

    Args:
        source: a LanceDB table, a Hugging Face, Lance or pyarrow dataset, or anything that
            gives an Arrow stream, such as a pyarrow, pandas, Polars or DuckDB table.
        id_column: None counts from 0. Without a column "id", the default is a column
            called like "docid", a named pandas index, or the only column of strings.
        bow_column: the token vectors. By default "bow", or the only column of matrices.
        cls_column: one more vector for each document. By default "cls", if there is one.
        mask_column: 1 for a token and 0 for padding. By default "mask" or "attention_mask".
        metadata_columns: the columns to keep as metadata, or True for all that are left.
        options: passed to `create`.
    """
    from ._arrow import Table  # here, since pyarrow is optional

    table = Table(source)
    columns = table.choose(id_column, bow_column, cls_column)
    mask_column = mask_column or (table.find_mask() if columns[1] else None)
    kept = table.choose_metadata(metadata_columns, {*columns, mask_column})
    if kept and "metadata" in options:
        raise InvalidError("give either `metadata` or `metadata_columns`")
    count = sum(name is not None for name in columns) + bool(kept)
    copies = iter(tee(table.rows((*columns, mask_column), kept), count))
    if kept:
        options["metadata"] = _field(next(copies), 3)
    ids, bow, cls = (
        None if name is None else _field(next(copies), i)
        for i, name in enumerate(columns)
    )
    return create(path, ids, bow, cls=cls, **options)


def _field(rows: Iterator[tuple[Any, ...]], i: int) -> Iterator[Any]:
    return (row[i] for row in rows)
