"""Compare the host MaxSim kernel with NumPy and maxsim-cpu, each on one thread.

    pip install numpy maxsim-cpu threadpoolctl
    go test -c -o maxsim.test ./internal/maxsim
    python bench/host_kernel.py ./maxsim.test

One operation scores 1,000 documents against 32 query tokens. The Go kernel reads
fp16, as a store holds it. The peers are handed fp32, and converting is not timed.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import NormalDist, median

import maxsim_cpu
import numpy as np
from numpy.typing import NDArray
from rounds import add_rounds, ratios, summary
from threadpoolctl import threadpool_limits

Matrix = NDArray[np.float32]
Scorer = Callable[[], Matrix]

DOCUMENTS, QUERY_TOKENS, SIGMA, LONGEST = 1000, 32, 0.4, 180
SHAPES = {"colberter": (32, 28), "colbert": (128, 68)}  # width, median tokens
REPEATS = 20


def make_documents(rng: np.random.Generator, width: int, middle: int) -> list[Matrix]:
    """Return documents with the same token counts as BenchmarkMaxSim's."""
    ranks = (rng.permutation(DOCUMENTS) + 0.5) / DOCUMENTS
    z = np.array([NormalDist().inv_cdf(rank) for rank in ranks])
    lengths = np.minimum(np.rint(middle * np.exp(SIGMA * z)), LONGEST).astype(int)
    return [rng.uniform(-1, 1, (n, width)).astype(np.float32) for n in lengths]


def numpy_scorer(query: Matrix, docs: list[Matrix], group: int, axis: int) -> Scorer:
    """Multiply `group` packed documents at a time, their tokens along `axis`."""
    groups = [docs[i : i + group] for i in range(0, len(docs), group)]
    packed = [
        (np.concatenate(g), np.cumsum([0] + [len(d) for d in g[:-1]])) for g in groups
    ]
    transposed = np.ascontiguousarray(query.T)

    def score() -> Matrix:
        scores = []
        for rows, starts in packed:
            similarity = query @ rows.T if axis else rows @ transposed
            best = np.maximum.reduceat(similarity, starts, axis=axis)
            scores.append(best.sum(axis=1 - axis))
        return np.concatenate(scores)

    return score


def peers(query: Matrix, docs: list[Matrix]) -> dict[str, list[Scorer]]:
    """Return each peer's formulations. Its fastest one counts."""
    return {
        "NumPy": [
            numpy_scorer(query, docs, group, axis)
            for group in (25, 100, DOCUMENTS)
            for axis in (0, 1)
        ],
        "maxsim-cpu": [lambda: maxsim_cpu.maxsim_scores_variable(query, docs)],
    }


def time_peer(score: Scorer) -> float:
    """Return the mean milliseconds of one operation."""
    start = time.perf_counter()
    for _ in range(REPEATS):
        score()
    return (time.perf_counter() - start) * 1e3 / REPEATS


def time_go(binary: Path, shape: str, tokens: int) -> tuple[float, str]:
    """Return the mean milliseconds of one operation, and the kernel's name."""
    flags = ["-test.run=^$", f"-test.bench=MaxSim/^{shape}$/fp16", "-test.cpu=1"]
    command = [str(binary.resolve()), *flags, f"-test.benchtime={REPEATS}x"]
    output = subprocess.check_output(command, text=True)
    found = re.search(r"(\d+) ns/op\s+(\d+) tokens/op.*kernel (\w+)", output, re.DOTALL)
    if not found or int(found[2]) != tokens:
        sys.exit(f"{binary} did not benchmark {shape} with {tokens} tokens")
    return int(found[1]) / 1e6, found[3]


def compare(binary: Path, shape: str, rounds: int) -> None:
    """Time all three in turns, so that a busy machine slows them alike."""
    rng = np.random.default_rng(0)
    width, middle = SHAPES[shape]
    docs = make_documents(rng, width, middle)
    query = rng.uniform(-1, 1, (QUERY_TOKENS, width)).astype(np.float32)
    expected = [(d.astype(np.float64) @ query.T).max(axis=0).sum() for d in docs]
    scorers = [(name, s) for name, own in peers(query, docs).items() for s in own]
    for name, score in scorers:
        if not np.allclose(score(), expected, rtol=1e-3, atol=1e-3):
            sys.exit(f"{name} disagrees with float64 on {shape}")

    ours, theirs = [], []
    for _ in range(rounds):
        ms, kernel = time_go(binary, shape, sum(map(len, docs)))
        ours.append(ms)
        theirs.append([time_peer(score) for _, score in scorers])
    best: dict[str, Sequence[float]] = {}
    for (name, _), times in zip(scorers, zip(*theirs, strict=True), strict=True):
        best[name] = min(times, best.get(name, times), key=median)

    print(f"{shape}, gdsembed ({kernel}): {summary(ours)} ms")
    for name, own in best.items():
        print(f"{shape}, {name}: {summary(own)} ms, {ratios(own, ours)} x")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("binary", type=Path, help="the compiled Go test binary")
    add_rounds(parser)
    args = parser.parse_args()
    if not args.binary.is_file():
        parser.error("give the path of the test binary")

    os.environ["RAYON_NUM_THREADS"] = "1"  # maxsim-cpu reads it on its first call
    with threadpool_limits(1):
        for shape in SHAPES:
            compare(args.binary, shape, args.rounds)


if __name__ == "__main__":
    main()
