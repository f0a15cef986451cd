"""Read the same documents through gdsembed and its peers, and compare them.

    pip install numpy pyarrow pylance    # and cupy and kvikio, for a GPU
    python bench/peers.py bin/gdsbench STORE [--candidates RUN --k 100] [--host]

The store is exported and written again in each peer's form, beside the store. No
peer finds anything in the page cache. A peer's time ends when the raw records are
on the device; gdsembed's also includes its checksums and its split into matrices.
Every record that a peer reads, and all that gdsembed does, is compared with the
export. They take turns, and each figure is the median of the rounds, with their range.
"""

import argparse
import json
import mmap
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rounds import add_rounds, ratios, summary

BLOCK = 4096
KVIKIO_THREADS = (4, 8, 16, 32, 64)

Rows = NDArray[np.int64]
# A fetch does the timed work. What it returns then gives the records, untimed.
Fetch = Callable[[Rows], Callable[[], list[bytes]]]


class Export:
    """The files of gdsbench get."""

    def __init__(self, folder: Path) -> None:
        self.ids = (folder / "ids.txt").read_text().split()
        absent = np.empty((len(self.ids), 0), np.float16)
        self.cls, self.bow = (
            np.load(path, mmap_mode="r").view(np.ndarray) if path.exists() else absent
            for path in (folder / "cls.npy", folder / "bow.npy")
        )
        path = folder / "lengths.npy"
        lengths = np.load(path) if path.exists() else np.zeros(len(self.ids), int)
        self.starts = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        self.sizes = 2 * (self.cls.shape[1] + self.bow.shape[1] * np.diff(self.starts))

    def record(self, row: int) -> bytes:
        tokens = self.bow[self.starts[row] : self.starts[row + 1]]
        return bytes(self.cls[row].tobytes() + tokens.tobytes())


class BlockFile:
    """Records that each start a block, which is the best case for direct reads."""

    def __init__(self, path: Path, export: Export) -> None:
        self.path, self.sizes = path, export.sizes
        self.blocks = -(-self.sizes // BLOCK)
        self.first = np.cumsum(self.blocks) - self.blocks
        with path.open("wb", buffering=1 << 24) as file:
            for row, blocks in enumerate(self.blocks.tolist()):
                file.write(export.record(row).ljust(blocks * BLOCK, b"\0"))
        os.sync()

    def places(self, rows: Rows) -> Rows:
        """Return where each record goes, in blocks, when they are laid end to end."""
        blocks: Rows = self.blocks[rows]
        return np.cumsum(blocks) - blocks

    def split(self, rows: Rows, data: bytes) -> list[bytes]:
        places = zip(self.places(rows) * BLOCK, self.sizes[rows], strict=True)
        return [data[at : at + size] for at, size in places]


@dataclass
class Peer:
    name: str
    fetch: Fetch
    files: list[Path]
    forget: Callable[[], None] = lambda: None


def mmap_peer(file: BlockFile, gpu: bool) -> Peer:
    with file.path.open("rb") as opened:
        mapping = mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ)
    mapping.madvise(mmap.MADV_RANDOM)
    blocks = np.frombuffer(mapping, np.uint8).reshape(-1, BLOCK)
    if gpu:
        import cupy

    def fetch(rows: Rows) -> Callable[[], list[bytes]]:
        shifts = np.repeat(file.first[rows] - file.places(rows), file.blocks[rows])
        data: Any = blocks[shifts + np.arange(len(shifts))]
        if gpu:
            data = cupy.asarray(data)
            cupy.cuda.runtime.deviceSynchronize()
        return lambda: file.split(rows, data.tobytes())

    return Peer("mmap", fetch, [file.path], lambda: mapping.madvise(mmap.MADV_DONTNEED))


def kvikio_peers(file: BlockFile) -> Iterator[Peer]:
    import cupy
    import kvikio
    import kvikio.defaults

    def fetch(rows: Rows) -> Callable[[], list[bytes]]:
        data = cupy.empty(int(file.blocks[rows].sum()) * BLOCK, cupy.uint8)
        reads = np.stack([file.places(rows), file.blocks[rows], file.first[rows]], 1)
        futures = [
            handle.pread(data[at : at + size], size, offset)
            for at, size, offset in (reads * BLOCK).tolist()
        ]
        for future in futures:
            future.get()
        return lambda: file.split(rows, data.tobytes())

    # With a threshold, KvikIO would do each small read on the calling thread.
    kvikio.defaults.set({"gds_threshold": 0, "auto_direct_io_read": True})
    for mode, name in (
        (kvikio.CompatMode.ON, "POSIX"),
        (kvikio.CompatMode.OFF, "cuFile"),
    ):
        for threads in KVIKIO_THREADS:
            kvikio.defaults.set({"compat_mode": mode, "num_threads": threads})
            with kvikio.CuFile(file.path, "r") as handle:
                yield Peer(f"KvikIO, {name}, {threads} threads", fetch, [file.path])


def lance_peer(folder: Path, export: Export) -> Peer:
    import lance
    import pyarrow as pa

    count, step = len(export.ids), 10_000
    schema = pa.schema([("record", pa.large_binary())])
    batches = (
        pa.record_batch([list(map(export.record, range(i, count)[:step]))], schema)
        for i in range(0, count, step)
    )
    dataset = lance.write_dataset(batches, folder, schema)
    os.sync()

    def fetch(rows: Rows) -> Callable[[], list[bytes]]:
        table = dataset.take(rows)
        return lambda: list(table["record"].to_pylist())

    return Peer("Lance", fetch, list((folder / "data").iterdir()))


def measure(peer: Peer, queries: list[Rows], export: Export) -> tuple[float, float]:
    """Return the median time and the mean CPU time of a query, in milliseconds."""
    walls, cpus = [], []
    for rows in queries[-2:] + queries:
        peer.forget()
        for path in peer.files:
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        wall, cpu = time.perf_counter(), time.process_time()
        records = peer.fetch(rows)
        walls.append(time.perf_counter() - wall)
        cpus.append(time.process_time() - cpu)
        if records() != [export.record(row) for row in rows]:
            sys.exit(f"{peer.name} returned wrong bytes")
    return median(walls[2:]) * 1e3, mean(cpus[2:]) * 1e3


def choose_queries(args: argparse.Namespace, export: Export) -> list[Rows]:
    if not args.candidates:
        rng = np.random.default_rng()
        count = len(export.ids)
        return [rng.choice(count, args.k, replace=False) for _ in range(args.queries)]
    rows = {name: row for row, name in enumerate(export.ids)}
    ranked: dict[str, list[tuple[float, int]]] = {}
    for line in args.candidates.read_text("utf-8-sig").splitlines():
        match line.split():
            case []:
                pass
            case [query, _, doc, _, score, _] if doc in rows:
                ranked.setdefault(query, []).append((-float(score), rows[doc]))
            case _:
                sys.exit(f"{args.candidates}: not a TREC line for this store: {line}")
    lists = list(ranked.values())[: args.queries]
    return [np.array([row for _, row in sorted(docs)[: args.k]]) for docs in lists]


def compare(args: argparse.Namespace, work: Path) -> None:
    def gdsbench(command: str, *flags: object) -> Any:
        device = "cpu" if args.host else "cuda:0"
        line = [args.gdsbench.resolve(), command, args.store, "--device", device]
        return json.loads(
            subprocess.check_output(list(map(str, [*line, *flags, "--json"])))
        )

    gdsbench("get", "--out", work / "all")
    export = Export(work / "all")
    queries = choose_queries(args, export)
    everything = np.concatenate(queries)
    (work / "ids.txt").write_text("\n".join(export.ids[row] for row in everything))
    gdsbench("get", "--ids", work / "ids.txt", "--out", work / "asked")
    asked = Export(work / "asked")
    if any(asked.record(i) != export.record(row) for i, row in enumerate(everything)):
        sys.exit("gdsembed returned wrong bytes")
    (work / "run.tsv").write_text(
        "".join(
            f"{query}\t{export.ids[row]}\n"
            for query, rows in enumerate(queries)
            for row in rows
        )
    )

    file = BlockFile(work / "blocks", export)
    mapped = mmap_peer(file, not args.host)
    lance = [lance_peer(work / "lance", export)] if args.host else []
    own_walls, own_cpus = [], []
    theirs: dict[str, list[tuple[float, float]]] = {}
    for _ in range(args.rounds):
        ours = gdsbench("run", "--candidates", work / "run.tsv", "--k", args.k)
        own_walls.append(ours["p50_ms"])
        own_cpus.append(ours["cpu_ms_per_query"])
        for peer in chain([mapped], lance or kvikio_peers(file)):
            theirs.setdefault(peer.name, []).append(measure(peer, queries, export))

    print(f"{ours['model']}; {len(queries)} queries of {args.k} documents")
    print(
        f"gdsembed, {ours['io']}: {summary(own_walls)} ms, CPU {summary(own_cpus)} ms"
    )
    print("peer | ms | its time over gdsembed's | its CPU time over gdsembed's")
    for name, measured in theirs.items():
        walls, cpus = zip(*measured, strict=True)
        figures = summary(walls), ratios(walls, own_walls), ratios(cpus, own_cpus)
        print(name, *figures, sep=" | ")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("gdsbench", type=Path)
    parser.add_argument("store", type=Path)
    parser.add_argument("--candidates", type=Path, help="a TREC run to replay")
    parser.add_argument("--k", type=int, default=1000)
    parser.add_argument("--queries", type=int, default=30)
    parser.add_argument("--host", action="store_true", help="Lance in KvikIO's place")
    add_rounds(parser)
    args = parser.parse_args()
    os.environ.setdefault("CUFILE_LOGFILE_PATH", os.devnull)
    with tempfile.TemporaryDirectory(dir=args.store.resolve().parent) as work:
        compare(args, Path(work))


if __name__ == "__main__":
    main()
