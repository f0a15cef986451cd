"""Build and search gdsembed and its peers, through one interface."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar, Protocol

import gdsembed
import numpy as np

Setting = dict[str, Any]
# Each query's hits, best first, as rows of the corpus.
Rows = list[Any]
# It takes a list of queries and the number of hits that each wants.
Search = Callable[[list[Any], int], Rows]


class Peer(Protocol):
    settings: ClassVar[tuple[Setting, ...]]  # the ratios are taken with the first

    def __init__(self, index: Path, device: str) -> None: ...
    def build(self, corpus: Path) -> None: ...
    def search(self, setting: Setting, queries: list[Any], top: int) -> Rows: ...


def array(corpus: Path, name: str) -> Any:
    """Load NAME.npy, or else the numbered files of the folder NAME."""
    files = sorted((corpus / name).glob("*.npy"), key=lambda file: int(file.stem))
    if files:
        return np.concatenate([np.load(file) for file in files])
    return np.load(corpus / f"{name}.npy", mmap_mode="c")


def documents(corpus: Path) -> Iterator[Any]:
    tokens, lengths = np.asarray(array(corpus, "bow")), array(corpus, "lengths")
    ends = lengths.cumsum(dtype=np.int64)
    for start, end in zip((ends - lengths).tolist(), ends.tolist(), strict=True):
        yield tokens[start:end]


def tensors(corpus: Path) -> list[Any]:
    import torch

    return [torch.from_numpy(tokens) for tokens in documents(corpus)]


def search_gdsembed(
    engine: gdsembed.Engine, setting: Setting, queries: list[Any], top: int
) -> Rows:
    if len(queries) == 1:
        found = [engine.search(queries[0], top, **setting)]
    else:
        found = engine.search_batch(queries, top, **setting)
    return [hits.ids for hits in found]


class FastPlaid:
    settings: ClassVar[tuple[Setting, ...]] = (
        {"n_full_scores": 256, "n_ivf_probe": 2},
        {},
        {"n_full_scores": 8192, "n_ivf_probe": 32},
    )

    def __init__(self, index: Path, device: str) -> None:
        from fast_plaid import search

        self.index = search.FastPlaid(str(index), device)

    def build(self, corpus: Path) -> None:
        self.index.create(tensors(corpus))

    def search(self, setting: Setting, queries: list[Any], top: int) -> Rows:
        import torch

        batch = torch.from_numpy(np.stack(queries))
        found = self.index.search(batch, top_k=top, show_progress=False, **setting)
        return [[row for row, _ in hits] for hits in found]


class Warp:
    settings: ClassVar[tuple[Setting, ...]] = ({}, {"nprobe": 32}, {"nprobe": 128})

    def __init__(self, index: Path, device: str) -> None:
        from xtr_warp import XTRWarp

        is_built = index.exists()
        self.index, self.device = XTRWarp(str(index), device), device
        if is_built:
            self.index.load(device, mmap=False)

    def build(self, corpus: Path) -> None:
        self.index.create(tensors(corpus), self.device, show_progress=False)

    def search(self, setting: Setting, queries: list[Any], top: int) -> Rows:
        import torch

        # On a GPU, WARP answers a single query soonest with one thread.
        threads = len(os.sched_getaffinity(0)) if self.device == "cpu" else 1
        batch = torch.from_numpy(np.stack(queries))
        found = self.index.search(
            batch, top_k=top, show_progress=False, num_threads=threads, **setting
        )
        return [[row for row, _ in hits] for hits in found]


class Tachiom:
    """It runs on the host, and needs each token's number in vocabulary_ids.npy."""

    settings: ClassVar[tuple[Setting, ...]] = ({},)

    def __init__(self, index: Path, device: str) -> None:
        import tachiom

        self.path, self.kind = str(index), tachiom.Tachiom
        self.index: Any = self.kind.load(self.path) if index.exists() else None

    def build(self, corpus: Path) -> None:
        self.kind.build_from_arrays(
            array(corpus, "bow").view(np.uint16),
            array(corpus, "vocabulary_ids").astype(np.uint32),
            array(corpus, "lengths").astype(np.int32),
        ).save(self.path)

    def search(self, setting: Setting, queries: list[Any], top: int) -> Rows:
        return [self.index.search(query, k=top, **setting)[1] for query in queries]


PEERS: dict[str, type[Peer]] = {
    "FastPlaid": FastPlaid,
    "WARP": Warp,
    "TACHIOM": Tachiom,
}
