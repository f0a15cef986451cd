"""Measure what Python, and then gdsserve, add to the Go engine's time.

    python bench/python_overhead.py STORE QUERIES [--buffered]

It needs the installed package. STORE has numeric ids from 0 and a sketch, and QUERIES is a
folder as `gdsbench get` writes it. Go and Python get the same queries and candidates, and
take turns. Each figure is the median of the rounds, with their range.

The time outside the engine is a call's time less what the engine's own clock counts. It includes
checking the query and converting it to fp16, which a call from Go pays for too.
"""

import argparse
import json
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gdsembed
import numpy as np
from compression import load
from rounds import add_rounds, summary

THREADS, CANDIDATES, CACHE_LINE = 8, 1000, 64
TOOLS = Path(sysconfig.get_path("scripts"))
Call = Callable[[int], object]


def median_time_ms(calls: int, call: Call) -> float:
    times = []
    for i in range(calls):
        start = time.perf_counter()
        call(i)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def calls_a_second(calls: int, call: Call) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(THREADS) as threads:
        shares = (range(i, calls, THREADS) for i in range(THREADS))
        list(threads.map(lambda share: [call(i) for i in share], shares))
    return calls / (time.perf_counter() - start)


def import_ms() -> float:
    program = "import numpy, time; t = time.perf_counter(); import gdsembed; "
    program += "print(1000 * (time.perf_counter() - t))"
    return float(subprocess.check_output([sys.executable, "-c", program]))


def measure(args: argparse.Namespace, flags: list[str], url: str, work: Path) -> None:
    engine = gdsembed.open(args.store, args.device, buffered=args.buffered)
    remote, by_name = gdsembed.connect(url), load(args.queries)
    print(engine.info()["model"], "through", engine.info()["io"])
    queries, count, random = (
        list(by_name.values()),
        len(engine),
        np.random.default_rng(),
    )
    lists = random.integers(count, size=(len(queries), CANDIDATES))
    pairs = zip(by_name, lists, strict=True)
    lines = (f"{name} {id}\n" for name, ids in pairs for id in ids)
    (work / "run").write_text("".join(lines))

    def go(operation: str, *more: str) -> Any:
        command = [f"{TOOLS}/gdsbench", "run", args.store, "--json", "--op", operation]
        command += [f"--queries={args.calls}", *flags, *more]
        if operation != "read":
            command.append(f"--query-dir={args.queries}")
        if operation == "rerank":
            command.append(f"--candidates={work}/run")
        return json.loads(subprocess.check_output(command))

    def search(i: int) -> object:
        return engine.search(queries[i % len(queries)]).ids

    def rerank(through: Any, i: int) -> object:
        return through.rerank(queries[i % len(queries)], lists[i % len(queries)])

    def outside_the_engine(
        call: Call, through: Any = engine, cold: bool = False
    ) -> float:
        """The same calls on two clocks, which leaves out the machine's drift."""
        times = []
        for i in range(args.calls):
            before = through.stats()["latency"]["total_ns"]
            if cold:
                sweep[::CACHE_LINE] += 1
            start = time.perf_counter_ns()
            call(i)
            whole = time.perf_counter_ns() - start
            times.append(whole - through.stats()["latency"]["total_ns"] + before)
        return float(statistics.median(times) / 1e6)

    sweep = np.zeros(args.sweep_bytes, np.uint8)
    local, median_ms = partial(rerank, engine), partial(median_time_ms, args.calls)
    figures: dict[str, Callable[[], float]] = {
        "rerank in Go, ms": lambda: go("rerank")["p50_ms"],
        "rerank, ms over Go's": lambda: median_ms(local) - go("rerank")["p50_ms"],
        "search in Go, ms": lambda: go("search")["p50_ms"],
        "search, ms over Go's": lambda: median_ms(search) - go("search")["p50_ms"],
        "rerank through gdsserve, ms over the local call": lambda: (
            median_ms(partial(rerank, remote)) - median_ms(local)
        ),
        "rerank, ms outside the engine": lambda: outside_the_engine(local),
        "search, ms outside the engine": lambda: outside_the_engine(search),
        "search after a sweep of the caches, ms outside the engine": lambda: (
            outside_the_engine(search, cold=True)
        ),
        "rerank through gdsserve, ms outside the engine": lambda: outside_the_engine(
            partial(rerank, remote), remote
        ),
        "8 threads over 8 goroutines": lambda: (
            calls_a_second(args.calls, local)
            / go("rerank", "--concurrency=8")["queries_per_s"]
        ),
        "import, ms": import_ms,
    }
    if find_spec("torch") and not args.buffered:
        import torch

        def read(_: int) -> object:
            ids = random.integers(count, size=CANDIDATES)  # fresh, as the floor's are
            return torch.from_dlpack(engine.read(ids).bow)

        figures["read into torch, over the floor"] = lambda: (
            median_ms(read) / go("read", "--floor")["floor"]["p50_ms"]
        )
    print("the search's recall:", go("search")["recall"])
    for name, figure in figures.items():
        if not name.startswith(args.only):
            continue
        print(f"{name}: {summary([figure() for _ in range(args.rounds)], 3)}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("store")
    parser.add_argument("queries", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--buffered", action="store_true")
    parser.add_argument("--calls", type=int, default=300, help="in each turn")
    parser.add_argument(
        "--only", default="", help="the start of the figures' names, such as search"
    )
    parser.add_argument(
        "--sweep-bytes",
        type=int,
        default=128 << 20,
        help="the memory to write, to empty the processor's caches",
    )
    add_rounds(parser, 9)
    args = parser.parse_args()
    flags = [f"--device={args.device}", f"--buffered={args.buffered}"]
    command = [f"{TOOLS}/gdsserve", args.store, "--listen=127.0.0.1:0", *flags]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE) as server,
        tempfile.TemporaryDirectory() as work,
    ):
        try:
            log = map(json.loads, server.stderr or [])
            address = next(line["address"] for line in log if "address" in line)
            measure(args, flags, f"http://{address}", Path(work))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
