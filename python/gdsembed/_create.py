"""Making a store from a stream of documents."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from . import _documents, _inputs, _native
from ._documents import Put
from ._embeddings import Entry
from ._engine import Encoding, Engine, OpenOptions
from ._errors import InvalidError
from ._inputs import Embeddings, IdList
from ._metadata import Objects
from ._native import Handle, Path, call

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Called with the stage ("writing" or "sketching"), the work done, and all of it if known.
StageProgress = Callable[[str, int, "int | None"], object]

# Documents go to the library in parts, which end at either of these limits.
PART_BYTES = 8 << 20
PART_DOCUMENTS = 4096


def _print_progress(stage: str, done: int, total: int | None) -> None:
    amount = f"{done / total:.0%}" if total else f"{done:,} documents"
    end = "\n" if done == total else ""
    print(f"\r{stage} {amount}", end=end, file=sys.stderr, flush=True)


def _parts(documents: Iterable[tuple[Entry, str]], width: int) -> Iterator[Put]:
    part: list[tuple[Entry, str]] = []
    size = 0
    for entry, metadata in documents:
        part.append((entry, metadata))
        size += len(metadata) + sum(
            rows.nbytes for rows in (entry.cls, entry.tokens) if rows is not None
        )
        if size >= PART_BYTES or len(part) >= PART_DOCUMENTS:
            yield _documents.put(part, width)
            part, size = [], 0
    if part:
        yield _documents.put(part, width)


def _write(
    writer: Handle, parts: Iterable[Put], report: Callable[[int], object]
) -> int:
    """Write each part while the next is being made, and return the number of documents."""
    done = 0
    writing: Future[None] | None = None
    with ThreadPoolExecutor(1) as thread:
        for ids, vectors, objects in parts:
            given = _native.ids(ids), _native.vectors(vectors)
            write = partial(
                call, "gds_write_with", writer, *given, _native.lines(objects)
            )
            if writing:
                writing.result()
            report(done)
            writing = thread.submit(write)
            done += len(ids.given)
    if writing:
        writing.result()
    return done


def _width(rows: _inputs.Array | None) -> int:
    return 0 if rows is None else int(rows.shape[1])


def create(
    path: Path,
    ids: IdList,
    documents: Embeddings = None,
    *,
    mask: Any = None,
    cls: Any = None,
    metadata: Objects = None,
    encoding: Encoding = "fp16",
    cluster: bool = True,
    sketch: bool = True,
    model: str | None = None,
    width: int = 0,
    cls_width: int = 0,
    string_ids: bool | None = None,
    progress: StageProgress | bool = False,
    device: Any = "auto",
    **options: Unpack[OpenOptions],
) -> Engine:
    """Make a store and open it. It appears whole or not at all, and gets its sketch next.

    Args:
        ids: integers, strings or UUIDs. With None, documents keep the ids that they come
            with, as in a dict of id to matrix, or else are numbered from 0.
        documents: a [tokens, width] array each, or padded batches. These, `ids`, `mask`
            and `cls` may be iterators, so the corpus need not fit in memory.
        mask: the batches' attention masks. Without them, rows of zeros are left out.
        cls: one more vector for each document.
        metadata: a dict for each document, as for `Engine.put`. It may be an iterator.
        encoding: how to keep tokens. At width 128, one takes 256, 130, 66, 34 or 18 bytes.
        cluster: put similar documents side by side, for fewer reads. It needs room for
            the store twice.
        sketch: build what makes `search` fast. Re-ranking does not need it.
        model: a name to record, which `open` can check.
        width, cls_width, string_ids: these describe a store that starts empty.
        progress: True to print it, or a function of the stage, the work done and the whole.
        device, options: as for `open`.
    """
    report = _print_progress if progress is True else progress or (lambda *_: None)
    total = len(ids) if isinstance(ids, Sized) and not _inputs.is_one_id(ids) else None
    entries = _documents.each(ids, documents, mask, cls, numbering=True)
    parts = _parts(_documents.with_metadata(entries, metadata), width)
    if first := next(parts, None):
        parts = chain([first], parts)
        width, cls_width = (
            width or _width(first.vectors.bow),
            cls_width or _width(first.vectors.cls),
        )
        string_ids = first.ids.strings if string_ids is None else string_ids
    elif not width and not cls_width:
        raise InvalidError(
            "there are no documents: for an empty store, give `width` or use open(create=True)"
        )

    settings = _native.options(
        width=width,
        cls_width=cls_width,
        string_ids=string_ids,
        encoding=encoding,
        cluster=cluster,
        model=model,
    )
    with closing(
        call("gds_create", _native.path(path), settings, result=Handle)
    ) as writer:
        done = _write(writer, parts, lambda done: report("writing", done, total))
        call("gds_commit", writer)
    report("writing", done, done)

    engine = Engine(path, device, **options)
    if sketch:
        try:
            engine.build_sketch(progress=lambda *work: report("sketching", *work))
        except BaseException:
            engine.close()
            raise
        report("sketching", 1, 1)
    return engine
