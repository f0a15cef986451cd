"""Compare search with FastPlaid and WARP on a real corpus: recall against latency.

    pip install 'fast-plaid==1.7.*' xtr-warp-rs ir_measures matplotlib
    python bench/search.py bin/gdsbench CORPUS WORK --qrels qrels.txt --chart search.svg

CORPUS is what examples/encode writes, or has bow.npy and lengths.npy for its folders. Only the
tokens are indexed, since the peers have no CLS vectors. WORK keeps the indexes and their build times, so a second run only searches.
Each engine gets one query at a time. The engines take turns, and a time is the median over
the rounds of each round's median. Recall is the share of the exact top 10 that is found.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from compression import TOP, Run, load, ndcg, parse_run, recall
from rounds import add_rounds, ratios, summary

# The first setting of each engine is the one that the ratios are taken with.
SHORTLISTS = "auto,16,32,64,256"
PEERS = ("FastPlaid", "WARP")
# The first two together are gdsembed's build.
BUILDS = ("records", "sketch", *PEERS)
Settings = tuple[dict[str, int], ...]
FAST_PLAID: Settings = (
    {"n_full_scores": 256, "n_ivf_probe": 2},
    {"n_full_scores": 1024},
    {},
)
WARP: Settings = ({}, {"nprobe": 8}, {"nprobe": 32}, {"nprobe": 128})


@dataclass
class Contender:
    engine: str
    setting: str
    measure: Callable[[], tuple[float, Run]]  # the median milliseconds, and the hits
    times: list[float] = field(default_factory=list)
    hits: Run = field(default_factory=dict)


def part(corpus: Path, name: str) -> Path:
    """Return a folder of numbered files, or else the one file that takes its place."""
    return corpus / name if (corpus / name).is_dir() else corpus / f"{name}.npy"


def build_peer(name: str, corpus: Path, index: Path, device: str) -> None:
    import torch

    def parts(name: str) -> Any:
        path = part(corpus, name)
        files = sorted(path.glob("*.npy"), key=lambda f: int(f.stem)) or [path]
        return np.concatenate([np.load(file) for file in files])

    documents = list(torch.from_numpy(parts("bow")).split(parts("lengths").tolist()))
    start = time.perf_counter()
    if name == "FastPlaid":
        from fast_plaid.search import FastPlaid

        FastPlaid(str(index), device).create(documents)
    else:
        from xtr_warp import XTRWarp

        XTRWarp(str(index), device).create(documents, device, show_progress=False)
    print(time.perf_counter() - start)


class Benchmark:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.work = args, args.work
        self.store, self.queries = self.work / "gdsembed", self.work / "queries"
        self.names = (args.corpus / "ids.txt").read_text().splitlines()
        if not self.queries.exists():
            self.queries.mkdir(parents=True)
            for name in ("bow.npy", "lengths.npy", "ids.txt"):
                given = (args.corpus / "queries" / name).resolve()
                (self.queries / name).symlink_to(given)

    def gdsbench(self, verb: str, *words: object) -> str:
        command = (self.args.gdsbench, verb, self.store, "--device", self.args.device)
        return subprocess.check_output(list(map(str, (*command, *words))), text=True)

    def search(self, *flags: str) -> Run:
        return parse_run(self.gdsbench("search", "--queries", self.queries, *flags))

    def build(self, step: str) -> dict[str, float]:
        """Run one of BUILDS in a process of its own, whose peak memory can then be read."""
        args, record = self.args, self.work / f"{step}.json"
        if not record.exists():
            command = [sys.executable, *sys.argv, "--build", step]
            if step == "records":
                command = [args.gdsbench, "pack", self.store, f"--order={args.order}"]
                command += [f"--{p}={part(args.corpus, p)}" for p in ("bow", "lengths")]
                command.append(f"--ids={args.corpus / 'ids.txt'}")
            elif step == "sketch":
                command = [args.gdsbench, "sketch", self.store, "--device", args.device]
            start = time.perf_counter()
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
                printed = child.stdout.read() if child.stdout else ""
                _, status, usage = os.wait4(child.pid, 0)
            if status:
                sys.exit(f"building {step} failed")
            seconds = time.perf_counter() - start
            if step in PEERS:  # a peer is not charged for importing torch
                seconds = float(printed.split()[-1])
            cost = {"seconds": seconds, "mib": usage.ru_maxrss / 1024}
            record.write_text(json.dumps(cost))
        return dict(json.loads(record.read_text()))

    def ours(self) -> Iterator[Contender]:
        lengths, count = self.args.shortlists.split(","), len(load(self.queries))
        sweeps: dict[str, dict[str, float]] = {}
        hits = {length: self.search(f"--shortlist={length}") for length in lengths}

        def measure(place: str, length: str) -> tuple[float, Run]:
            if length == lengths[0]:  # one process times them all, and scans only once
                flags = ["--op=search", "--json", f"--query-dir={self.queries}"]
                flags += [f"--queries={count}", f"--shortlist={self.args.shortlists}"]
                runs = json.loads(self.gdsbench("run", *flags, *places[place]))
                times = [r["p50_ms"] for r in (runs if len(lengths) > 1 else [runs])]
                sweeps[place] = dict(zip(lengths, times, strict=True))
            return sweeps[place][length], hits[length]

        places = {"from disk": [], "from the page cache": ["--buffered"]}
        if self.args.device != "cpu":
            places["from the GPU cache"] = ["--cache=8GiB", f"--warmup={count}"]
        for place in places:
            for length in lengths:
                run = partial(measure, place, length)
                yield Contender(f"gdsembed {place}", f"shortlist={length}", run)

    def peers(self) -> Iterator[Contender]:
        import torch
        from fast_plaid.search import FastPlaid
        from xtr_warp import XTRWarp

        device, queries = self.args.device, load(self.queries)

        def measure(index: Any, setting: dict[str, int]) -> tuple[float, Run]:
            times, hits = [], {}
            for name, tokens in queries.items():
                query = torch.from_numpy(tokens.astype(np.float32))[None]
                start = time.perf_counter()
                found = index.search(query, top_k=TOP, show_progress=False, **setting)
                times.append(1000 * (time.perf_counter() - start))
                hits[name] = {self.names[row]: score for row, score in found[0]}
            return statistics.median(times), hits

        plaid = FastPlaid(str(self.work / "FastPlaid"), device)
        warp = XTRWarp(str(self.work / "WARP"), device)
        warp.load(device, mmap=False)
        # On a GPU, WARP answers a single query soonest with one thread.
        processors = len(os.sched_getaffinity(0))
        threads = {"num_threads": processors if device == "cpu" else 1}
        for setting in FAST_PLAID:
            run = partial(measure, plaid, setting)
            yield Contender("FastPlaid", describe(setting), run)
        for setting in WARP:
            run = partial(measure, warp, setting | threads)
            yield Contender("WARP", describe(setting), run)


def describe(setting: dict[str, int]) -> str:
    return ", ".join(f"{key}={value}" for key, value in setting.items()) or "default"


def draw(contenders: list[Contender], exact: Run, path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for engine in dict.fromkeys(c.engine for c in contenders):
        own = [c for c in contenders if c.engine == engine]
        points = sorted(
            (statistics.median(c.times), recall(c.hits, exact)) for c in own
        )
        axes.plot(*zip(*points, strict=True), marker="o", label=engine)
    axes.set(xscale="log", xlabel="median time of a query (ms)")
    axes.set(ylabel="share of the exact top 10 that is found")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, metadata={"Date": None})


def compare(args: argparse.Namespace) -> None:
    benchmark = Benchmark(args)
    for step in BUILDS:
        cost = benchmark.build(step)
        print(f"{step}: built in {cost['seconds']:.1f} s and {cost['mib']:.0f} MiB")
    contenders = [*benchmark.ours(), *benchmark.peers()]
    for _ in range(args.rounds):
        for contender in contenders:
            milliseconds, contender.hits = contender.measure()
            contender.times.append(milliseconds)

    exact = benchmark.search("--exact")
    peer = next(c for c in contenders if c.engine == "FastPlaid").times
    if args.qrels:
        print(f"nDCG@10 of the exact search: {ndcg(exact, args.qrels):.4f}")
    print("engine | setting | ms | FastPlaid's best over it | recall | nDCG@10")
    for c in contenders:
        quality = ndcg(c.hits, args.qrels) if args.qrels else float("nan")
        print(
            f"{c.engine} | {c.setting} | {summary(c.times)} |",
            f"{ratios(peer, c.times, 1)} | {recall(c.hits, exact):.3f} | {quality:.4f}",
        )
    if args.chart:
        draw(contenders, exact, args.chart)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("gdsbench", type=Path)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--qrels", type=Path, help="TREC relevance judgements")
    parser.add_argument("--chart", type=Path, help="an .svg file to draw")
    parser.add_argument("--device", default="cpu", help="cpu or cuda:N")
    parser.add_argument("--shortlists", default=SHORTLISTS, help="the lengths to try")
    parser.add_argument("--order", default="cluster", help="of gdsembed's records")
    add_rounds(parser)
    parser.add_argument("--build", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.build:
        build_peer(args.build, args.corpus, args.work / args.build, args.device)
    else:
        compare(args)


if __name__ == "__main__":
    main()
