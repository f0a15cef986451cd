"""Measure filters and metadata through Python, beside FastPlaid and LanceDB.

    pip install 'fast-plaid==1.7.*' lancedb    # each only for its flag
    python bench/filters.py CORPUS WORK [--store STORE] [--fastplaid [INDEX]] [--lancedb]

CORPUS has bow.npy, lengths.npy and queries/. It may have ids.txt, and sources.txt with a
package and a page on each line. Each document gets six fields and 500 bytes of text.
WORK keeps what is built, so a second run only measures. A --store of the same corpus is
given the metadata if it has none. A FastPlaid INDEX is only read.

Each engine gets one query at a time, and its time includes evaluating the filter. The
engines take turns, and a time is the median over the rounds of each round's median.
Recall is the share of the exact top 10 among the matching documents that is found.
"""

import argparse
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import engines
import gdsembed
import numpy as np
from compression import TOP, load
from rounds import add_rounds, ratios, summary

LOTS = 10_000  # each document has a random lot, so a range of lots keeps a known share
SHORT_FIELDS = 6
PACKED_DOCUMENTS = 20_000
FAST_PLAID = {"fastest": engines.FastPlaid.settings[0], "default": {}}


class Filter(NamedTuple):
    name: str
    where: dict[str, Any] | None
    sql: str


Search = Callable[[Any, Filter], list[Any]]


class Corpus:
    def __init__(self, folder: Path) -> None:
        self.bow = np.load(folder / "bow.npy", mmap_mode="r")
        self.folder, self.size = folder, len(np.load(folder / "lengths.npy"))
        self.ids = [str(row) for row in range(self.size)]
        if (folder / "ids.txt").exists():
            self.ids = (folder / "ids.txt").read_text().splitlines()
        self.sources = [[f"p{row // 500}", f"{row // 10}"] for row in range(self.size)]
        if (folder / "sources.txt").exists():
            lines = (folder / "sources.txt").read_text().splitlines()
            self.sources = [line.split(maxsplit=1) for line in lines]
        self.lots = (np.random.default_rng(1).permutation(self.size) % LOTS).tolist()
        self.queries = [q.astype(np.float32) for q in load(folder / "queries").values()]

    def documents(self) -> Iterator[Any]:
        return engines.documents(self.folder)

    def metadata(self) -> Iterator[dict[str, Any]]:
        words = " ".join(map("{:x}".format, np.random.default_rng(2).zipf(1.2, 10**6)))
        starts = cycle(range(0, len(words) - 500, 499))
        for (package, page), lot, at in zip(
            self.sources, self.lots, starts, strict=False
        ):
            yield {
                "package": package,
                "page": f"{package}/{page}",
                "lot": lot,
                "year": 2000 + lot % 25,
                "lang": ("en", "de", "fr")[lot % 3],
                "public": lot % 2 == 0,
                "text": words[at : at + 500],
            }

    def filters(self) -> Iterator[Filter]:
        yield Filter("none", None, "")
        for lots in (1, 100, 1000, 9000):
            yield Filter(f"{lots / LOTS:.2%}", {"lot": {"$lt": lots}}, f"lot < {lots}")
        # A package's documents are alike, and mostly far from the query.
        [(name, count)] = Counter(package for package, _ in self.sources).most_common(1)
        sql = "package = '" + name.replace("'", "''") + "'"
        yield Filter(f"one package, {count / self.size:.2%}", {"package": name}, sql)


def open_store(corpus: Corpus, args: argparse.Namespace) -> gdsembed.Engine:
    path = args.store or args.work / "gdsembed"
    if not path.exists():
        given = corpus.ids, corpus.documents()
        gdsembed.create(
            path, *given, metadata=corpus.metadata(), device=args.device
        ).close()
    engine = gdsembed.open(
        path, args.device, buffered=args.buffered, cache_bytes=args.cache_bytes
    )
    if engine.count({"lot": {"$exists": True}}) < corpus.size:
        engine.update_metadata(corpus.ids, corpus.metadata())
    return engine


def fast_plaid(corpus: Corpus, args: argparse.Namespace) -> dict[str, Search]:
    from fast_plaid import filtering

    folder = Path(args.fastplaid or args.work / "FastPlaid")
    is_built = (folder / "metadata.json").exists()
    index = engines.FastPlaid(folder, args.device)
    if not is_built:
        index.build(corpus.folder)
    database = args.work / "FastPlaid-metadata"
    if not (database / "metadata.db").exists():
        filtering.create(str(database), list(corpus.metadata()))

    def search(setting: engines.Setting, query: Any, by: Filter) -> list[Any]:
        subset = filtering.where(str(database), by.sql) if by.sql else None
        [rows] = index.search(setting | {"subset": subset}, [query], TOP)
        return [corpus.ids[row] for row in rows]

    return {f"FastPlaid, {name}": partial(search, s) for name, s in FAST_PLAID.items()}


def lance(corpus: Corpus, args: argparse.Namespace) -> dict[str, Search]:
    import lancedb
    import pyarrow as pa
    from lancedb.index import Bitmap, BTree, IvfPq

    def batches() -> Iterator[Any]:
        rows = zip(corpus.ids, corpus.documents(), corpus.metadata(), strict=True)
        while part := list(islice(rows, 4096)):
            ids, documents, fields = zip(*part, strict=True)
            values = np.concatenate(documents).astype(np.float32).ravel()
            tokens = pa.FixedSizeListArray.from_arrays(values, corpus.bow.shape[1])
            offsets = np.cumsum([0, *map(len, documents)], dtype=np.int32)
            batch = pa.RecordBatch.from_pylist(fields).append_column(
                "id", pa.array(ids)
            )
            yield batch.append_column(
                "vector", pa.ListArray.from_arrays(offsets, tokens)
            )

    database, built = lancedb.connect(args.work / "LanceDB"), args.work / "LanceDB.done"
    if not built.exists():
        schema = next(batches()).schema
        table = database.create_table("corpus", batches(), schema, mode="overwrite")
        table.create_index("vector", config=IvfPq(distance_type="cosine"))
        table.create_index("lot", config=BTree())
        table.create_index("package", config=Bitmap())
        built.touch()
    table = database.open_table("corpus")

    def search(query: Any, by: Filter) -> list[Any]:
        asked = table.search(query).limit(TOP).select(["id", "_distance"])
        asked = asked.where(by.sql, prefilter=True) if by.sql else asked
        return list(asked.to_arrow()["id"].to_pylist())

    return {"LanceDB": search}


@dataclass
class Contender:
    engine: str
    by: Filter
    search: Search
    queries: list[Any]
    times: list[float] = field(default_factory=list)
    hits: list[list[Any]] = field(default_factory=list)

    def take_turn(self) -> None:
        timings = [
            timed(partial(self.search, query, self.by)) for query in self.queries
        ]
        self.times.append(median(milliseconds for milliseconds, _ in timings))
        self.hits = [hits for _, hits in timings]

    def recall(self, exact: list[set[str]]) -> float:
        pairs = list(zip(self.hits, exact, strict=False))
        found = sum(len(set(map(str, hits)) & best) for hits, best in pairs)
        return found / sum(len(best) for _, best in pairs)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return 1000 * (time.perf_counter() - start), result


def compare_searches(
    engine: gdsembed.Engine, corpus: Corpus, args: argparse.Namespace
) -> None:
    def ours(query: Any, by: Filter) -> Any:
        return engine.search(query, TOP, where=by.where, recall=args.recall).ids

    queries, filters = corpus.queries[-args.queries :], list(corpus.filters())
    peers = fast_plaid(corpus, args) if args.fastplaid is not None else {}
    peers |= lance(corpus, args) if args.lancedb else {}
    contenders = []
    for by in filters:
        contenders.append(Contender("gdsembed", by, ours, queries))
        for name, search in peers.items():
            contenders.append(Contender(name, by, search, queries[: args.peer_queries]))
    for c in contenders:
        c.search(queries[0], c.by)  # loads what the first query needs
    for _ in range(args.rounds):
        for c in contenders:
            c.take_turn()

    print(
        "filter | engine | ms | over gdsembed's | over its own without a filter | recall"
    )
    for by in filters:
        scan = engine.search_batch(queries, TOP, where=by.where, exact=True)
        exact = [set(map(str, hits.ids)) for hits in scan]
        rivals = [c for c in contenders if c.by is by]
        for c in rivals:
            plain = next(other for other in contenders if other.engine == c.engine)
            print(
                f"{by.name} | {c.engine} | {summary(c.times)} |",
                f"{ratios(c.times, rivals[0].times, 1)} |",
                f"{ratios(c.times, plain.times)} | {c.recall(exact):.3f}",
            )


def compare(title: str, rounds: int, items: Any, plain: Any, other: Any) -> None:
    """Print the time of one call over another's. The two alternate on every item."""
    times: list[list[float]] = []
    for _ in range(rounds):
        each = [
            [timed(partial(call, item))[0] for call in (plain, other)] for item in items
        ]
        times.append(np.median(each, axis=0).tolist())
    before, after = zip(*times, strict=True)
    more = [b - a for a, b in times]
    print(
        f"{title}: {summary(after, 3)} ms against {summary(before, 3)};",
        f"{ratios(after, before)} times, or {summary(more, 3)} ms more",
    )


def compare_writes(corpus: Corpus, args: argparse.Namespace) -> None:
    documents = list(islice(corpus.documents(), PACKED_DOCUMENTS))
    objects = list(islice(corpus.metadata(), PACKED_DOCUMENTS))
    options: dict[str, Any] = {"sketch": False, "cluster": False, "device": "cpu"}

    def pack(metadata: Any, _: int) -> None:
        with TemporaryDirectory(dir=args.work) as folder:
            gdsembed.create(
                folder, None, documents, metadata=metadata, **options
            ).close()

    title = f"packing {len(documents):,} documents with metadata, over without"
    compare(title, args.rounds, [0], partial(pack, None), partial(pack, objects))
    with (
        TemporaryDirectory(dir=args.work) as folder,
        gdsembed.create(folder, None, documents, metadata=objects, **options) as engine,
    ):
        compare(
            "update_metadata of one document, over a put of one",
            args.rounds,
            range(20),
            lambda id: engine.put([id], [documents[id]], metadata=[objects[id]]),
            lambda id: engine.update_metadata([id], {"year": time.monotonic_ns()}),
        )


def resident_metadata() -> int:
    """Return the bytes of this process's mapped files of metadata that are in memory."""
    maps = Path("/proc/self/smaps").read_text()
    return 1024 * sum(
        map(int, re.findall(r"\.(?:metadata|updates)\n(?:.*\n)+?Rss: +(\d+)", maps))
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("corpus", type=Path)
    add("work", type=Path)
    add("--store", type=Path, help="a store of the corpus, in place of WORK/gdsembed")
    add("--fastplaid", nargs="?", const="", metavar="INDEX", help="also run FastPlaid")
    add("--lancedb", action="store_true", help="also run LanceDB")
    add("--device", default="cpu", help="cpu or cuda:N")
    add("--buffered", action="store_true", help="read through the page cache")
    add("--cache-bytes", type=int, default=0, help="the size of gdsembed's own cache")
    add("--recall", type=float, default=0.995, help="what gdsembed asks for")
    add("--queries", type=int, default=100, help="how many of the last queries to use")
    add("--peer-queries", type=int, default=5, help="how many of those a peer gets")
    add_rounds(parser)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    corpus = Corpus(args.corpus)
    # The store is opened twice, so that building it does not count as resident memory.
    open_store(corpus, args).close()
    with open_store(corpus, args) as engine:
        compare_searches(engine, corpus, args)
        resident = resident_metadata() / corpus.size / SHORT_FIELDS
        print(
            f"resident metadata: {resident:.1f} bytes a document for each short field"
        )
        plain, full = partial(engine.search), partial(engine.search, metadata=True)
        queries = corpus.queries[-args.queries :]
        compare(
            "metadata=True for 10 hits, over none", args.rounds, queries, plain, full
        )
    compare_writes(corpus, args)


if __name__ == "__main__":
    main()
