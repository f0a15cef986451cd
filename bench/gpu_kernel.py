"""Compare the GPU MaxSim kernel with late-interaction-kernels and flash-maxsim.

    pip install torch late-interaction-kernels flash-maxsim
    make gpu-binaries
    python bench/gpu_kernel.py bin/gpu/score.test

Each scores documents of 300 x 128 that are on the GPU against 32 query tokens.
"call" ends with the scores on the host. "kernel" is launches back to back, which
for the peers are replayed from a CUDA graph so that Python costs them nothing.
"""

import argparse
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from flash_maxsim import flash_maxsim
from late_interaction_kernels import maxsim
from rounds import add_rounds, ratios, summary

TOKENS, WIDTH, QUERY_TOKENS = 300, 128, 32
REPEATS = 200


def microseconds(work: Callable[[], object]) -> float:
    for _ in range(10):
        work()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(REPEATS):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6 / REPEATS


def time_peer(score: Callable[[], torch.Tensor]) -> dict[str, float]:
    call = microseconds(lambda: score().cpu())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        score()
    return {"call": call, "kernel": microseconds(graph.replay)}


def time_go(binary: Path, documents: int) -> dict[str, float]:
    flags = [
        "-test.run=^$",
        f"-test.bench=GPU/fp16/^{documents}$",
        "-test.benchtime=0.3s",
    ]
    output = subprocess.check_output([str(binary.resolve()), *flags], text=True)
    found = re.findall(r"/(call|kernel)\S*\s+\d+\s+(\d+) ns/op\s+(\S+) %copy", output)
    print(
        documents, *(f"{how}: {share}% of copy bandwidth;" for how, _, share in found)
    )
    return {how: int(ns) / 1e3 for how, ns, _ in found}


def compare(binary: Path, documents: int, rounds: int) -> None:
    query = torch.rand(QUERY_TOKENS, WIDTH, device="cuda").sub(0.5).half()
    docs = torch.rand(documents, TOKENS, WIDTH, device="cuda").sub(0.5).half()
    expected = (docs[:100].double() @ query.double().T).amax(1).sum(1)
    peers: dict[str, Callable[[], torch.Tensor]] = {
        "late-interaction-kernels": lambda: maxsim(query[None], docs)[0],
        "flash-maxsim": lambda: flash_maxsim(query, docs),
    }
    for name, score in peers.items():
        if not torch.allclose(score()[:100].double(), expected, rtol=1e-2):
            sys.exit(f"{name} disagrees with float64")
    times: dict[str, list[dict[str, float]]] = {n: [] for n in ("gdsembed", *peers)}
    for _ in range(rounds):
        times["gdsembed"].append(time_go(binary, documents))
        for name, score in peers.items():
            times[name].append(time_peer(score))
    for how in ("kernel", "call"):
        ours = [each[how] for each in times["gdsembed"]]
        for name, measured in times.items():
            own = [each[how] for each in measured]
            print(
                f"{documents}, {how}, {name}: {summary(own, 1)} us, {ratios(own, ours)} x"
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("binary", type=Path, help="the compiled Go test binary")
    add_rounds(parser)
    args = parser.parse_args()
    print(torch.cuda.get_device_name())
    for documents in (1000, 10_000):
        compare(args.binary, documents, args.rounds)


if __name__ == "__main__":
    main()
