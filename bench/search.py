"""Compare search with its peers on a real corpus, through Python: recall against latency.

    pip install matplotlib ir_measures 'fast-plaid==1.7.*' xtr-warp-rs tachiom  # as needed
    python bench/search.py CORPUS WORK --device cuda:0 --chart search.svg

CORPUS has bow.npy, lengths.npy and queries/, or is what examples/encode writes. Only the
tokens are indexed, since the peers have no CLS vectors. WORK keeps the indexes, their
build times and the exact hits, so a second run only searches. That run can be held to one
core with `taskset`. gdsembed's records keep the corpus's order, as `gdsbench pack` and the
peers keep it.

The even-numbered queries are for tuning gdsembed, so only the odd-numbered ones are
reported. A batch is timed with all of them. The engines take turns, and a time is the
median over the rounds of each round's median. Recall is the share of the exact top that
is found, where a document that ties with the last of the top counts too.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any

import gdsembed
import numpy as np
from compression import TOP, load, ndcg
from engines import PEERS, Rows, Search, Setting, documents, search_gdsembed
from rounds import add_rounds, ratios, summary

PARTS = ("top10", "top100", "batch", "only")
RECALLS: tuple[Setting, ...] = ({}, {"recall": 0.99}, {"recall": 0.9})
REPORTED = slice(1, None, 2)
TIES = 50  # how far past the top the exact search looks for ties


@dataclass
class Contender:
    engine: str
    setting: Setting
    search: Search
    times: list[float] = field(default_factory=list)  # milliseconds a query
    hits: Rows = field(default_factory=list)

    def take_turn(self, queries: list[Any], top: int, as_batch: bool) -> None:
        calls = [queries] if as_batch else [[query] for query in queries[REPORTED]]
        times, hits = [], []
        for call in calls:
            start = time.perf_counter()
            hits += self.search(call, top)
            times.append(1000 * (time.perf_counter() - start) / len(call))
        self.times.append(median(times))
        self.hits = hits[REPORTED] if as_batch else hits


class Benchmark:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.store = args, args.store or args.work / "gdsembed"
        named = load(args.corpus / "queries")
        self.names = list(named)[REPORTED]
        self.queries = [query.astype(np.float32) for query in named.values()]
        if not args.store:
            self.build("gdsembed", self.build_gdsembed)
        for name in args.peers:
            self.build(name, partial(self.build_peer, name))
        self.peers = {n: PEERS[n](args.work / n, args.device) for n in args.peers}
        places: dict[str, Setting] = {"from disk": {}}
        if args.device == "cpu":
            places["from the page cache"] = {"buffered": True}
        else:
            places["from the GPU cache"] = {"cache_bytes": 8 << 30}
        self.engines = {
            place: gdsembed.open(self.store, args.device, **options)
            for place, options in places.items()
        }
        self.engine = self.engines["from disk"]
        self.exact_ids, self.exact_scores = self.exact_hits()

    def exact_hits(self) -> tuple[Any, Any]:
        """Return the best ids and their scores, with a row for each reported query."""
        saved = self.args.work / "exact.npz"
        is_own_store = not self.args.store  # a given store may change between runs
        if is_own_store and saved.exists():
            with np.load(saved) as arrays:
                return arrays["ids"], arrays["scores"]
        found = self.engine.search_batch(self.queries[REPORTED], 100 + TIES, exact=True)
        ids = np.array([hits.ids for hits in found])
        scores = np.array([hits.scores for hits in found])
        if is_own_store:
            np.savez(saved, ids=ids, scores=scores)
        return ids, scores

    def build(self, name: str, work: Callable[[], None]) -> None:
        record = self.args.work / f"{name}.seconds"
        if not record.exists():
            start = time.perf_counter()
            work()
            record.write_text(f"{time.perf_counter() - start:.1f}")
        print(f"{name} was built in {record.read_text()} s")

    def build_gdsembed(self) -> None:
        given = documents(self.args.corpus)
        gdsembed.create(
            self.store, None, given, cluster=self.args.cluster, device=self.args.device
        ).close()

    def build_peer(self, name: str) -> None:
        PEERS[name](self.args.work / name, self.args.device).build(self.args.corpus)

    def recall(self, found: Rows, top: int) -> float:
        shares = []
        for hits, ids, scores in zip(
            found, self.exact_ids, self.exact_scores, strict=True
        ):
            best = ids[scores >= scores[top - 1]]
            shares.append(len(np.intersect1d(hits, best)) / top)
        return mean(shares)

    def contenders(self, recalls: tuple[Setting, ...]) -> list[Contender]:
        return [
            Contender(f"gdsembed {place}", s, partial(search_gdsembed, engine, s))
            for place, engine in self.engines.items()
            for s in recalls
        ] + [
            Contender(name, s, partial(peer.search, s))
            for name, peer in self.peers.items()
            for s in peer.settings
        ]

    def race(
        self, title: str, entrants: list[Contender], top: int, as_batch: bool = False
    ) -> None:
        for _ in range(1 + self.args.rounds):  # the first round only fills the caches
            for c in entrants:
                c.take_turn(self.queries, top, as_batch)
        for c in entrants:
            del c.times[0]
        rival = next((c for c in entrants if c.engine in self.peers), entrants[0])
        print(f"\n{title}\nengine | setting | ms a query |", end=" ")
        print(f"speed over {rival.engine} at {describe(rival.setting)} | recall")
        for c in entrants:
            print(
                f"{c.engine} | {describe(c.setting)} | {summary(c.times, 3)} |",
                f"{ratios(rival.times, c.times)} | {self.recall(c.hits, top):.4f}",
            )

    def top10(self) -> None:
        entrants = self.contenders(RECALLS)
        self.race("The top 10", entrants, TOP)
        found = self.engine.search_batch(self.queries[REPORTED])
        for stage in ("by_centroids", "by_residuals", "by_records"):
            print(f"{stage}: {mean(getattr(hits, stage) for hits in found):.1f}")
        print(self.engine.info()["store"]["sketch"], self.engine.info()["search"])
        if self.args.qrels:
            self.judge("exact", list(self.exact_ids))
            for c in entrants:
                self.judge(f"{c.engine}, {describe(c.setting)}", c.hits)
        if self.args.chart:
            self.draw(entrants)

    def top100(self) -> None:
        entrants = [c for c in self.contenders(({},)) if not c.setting]
        self.race("The top 100", entrants, 100)

    def batch(self) -> None:
        title = f"A batch of {len(self.queries)}"
        self.race(title, self.contenders(({},)), TOP, as_batch=True)

    def only(self) -> None:
        """Print what each id of `only=` adds to a search from disk."""
        rows = np.random.default_rng(0).permutation(len(self.engine))
        for share in (0.1, 0.5):
            only = rows[: int(share * len(rows))]
            plain, limited = (
                Contender("gdsembed", s, partial(search_gdsembed, self.engine, s))
                for s in (dict[str, Any](), {"only": only})
            )
            for _ in range(self.args.rounds):
                for c in (plain, limited):
                    c.take_turn(self.queries, TOP, as_batch=False)
            pairs = zip(plain.times, limited.times, strict=True)
            costs = [1e6 * (b - a) / len(only) for a, b in pairs]
            queries = self.queries[REPORTED]
            recall = self.engine.measure_recall(queries, only=only)["recall"]
            print(
                f"only= {len(only):,} random ids: {summary(limited.times)} ms,",
                f"{summary(costs, 1)} ns an id, recall {recall:.4f}",
            )

    def judge(self, title: str, found: Rows) -> None:
        ids = (self.args.corpus / "ids.txt").read_text().splitlines()
        run = {
            name: {ids[row]: -float(rank) for rank, row in enumerate(hits[:TOP])}
            for name, hits in zip(self.names, found, strict=True)
        }
        print(f"nDCG@10 of {title}: {ndcg(run, self.args.qrels):.4f}")

    def draw(self, entrants: list[Contender]) -> None:
        import matplotlib.pyplot as plt
        from matplotlib.ticker import LogLocator

        plt.rcParams["svg.fonttype"] = "none"
        figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
        for engine in dict.fromkeys(c.engine for c in entrants):
            own = [c for c in entrants if c.engine == engine]
            points = sorted((median(c.times), self.recall(c.hits, TOP)) for c in own)
            axes.plot(*zip(*points, strict=True), marker="o", label=engine)
        axes.set(xscale="log", xlabel="median time of a query (ms)")
        axes.set(ylabel="share of the exact top 10 that is found")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        axes.grid(alpha=0.3)
        axes.legend()
        figure.savefig(self.args.chart, metadata={"Date": None})


def describe(setting: Setting) -> str:
    return ", ".join(f"{key}={value}" for key, value in setting.items()) or "default"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("corpus", type=Path)
    add("work", type=Path)
    add("--store", type=Path, help="a store to search, in place of building one")
    add("--cluster", action="store_true", help="also order the records by similarity")
    add("--peers", nargs="*", choices=PEERS, default=["FastPlaid"])
    add("--parts", nargs="*", choices=PARTS, default=PARTS, help="what to measure")
    add("--qrels", type=Path, help="TREC relevance judgements")
    add("--chart", type=Path, help="an .svg file to draw")
    add("--device", default="cpu", help="cpu or cuda:N")
    add_rounds(parser)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(args)
    for part in args.parts:
        getattr(benchmark, part)()


if __name__ == "__main__":
    main()
