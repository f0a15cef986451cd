"""Measure the size, quality and speed of each encoding on a real corpus.

    pip install numpy ir_measures
    python bench/compression.py bin/gdsbench CORPUS --qrels qrels.txt

CORPUS is what examples/encode writes: bow/, lengths/, ids.txt, queries/ and
candidates.trec. Only the tokens are packed, so that no fp16 CLS vector helps.
"recall" is the share of fp16's top 10 that an encoding also puts in its top 10.
"error" is the largest difference between a score and float64 on the decoded values.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

ENCODINGS = ("fp16", "int8", "4bit", "2bit", "1bit")
TOP = 10

# Each query's scores by document, best first.
Run = dict[str, dict[str, float]]
Matrices = dict[str, NDArray[np.float16]]


def parse_run(text: str) -> Run:
    run: Run = defaultdict(dict)
    for line in text.splitlines():
        query, _, document, _, score, _ = line.split()
        run[query][document] = float(score)
    return run


def recall(run: Run, exact: Run) -> float:
    kept = (set(list(run[q])[:TOP]) & set(list(exact[q])[:TOP]) for q in exact)
    return sum(map(len, kept)) / (TOP * len(exact))


def ndcg(run: Run, qrels: Path) -> float:
    import ir_measures  # only --qrels needs it

    measure = ir_measures.nDCG @ TOP
    judged = [j for j in ir_measures.read_trec_qrels(str(qrels)) if j.query_id in run]
    return float(ir_measures.calc_aggregate([measure], judged, run)[measure])


def load(folder: Path) -> Matrices:
    names = (folder / "ids.txt").read_text().splitlines()
    ends = np.load(folder / "lengths.npy").cumsum()
    tokens = np.split(np.load(folder / "bow.npy"), ends[:-1])
    return dict(zip(names, tokens, strict=True))


def maxsim(query: NDArray[np.float16], document: NDArray[np.float16]) -> float:
    return float((query.astype(float) @ document.astype(float).T).max(axis=1).sum())


def largest_error(run: Run, queries: Matrices, documents: Matrices) -> float:
    return max(
        abs(score - maxsim(queries[q], documents[d]))
        for q, scores in run.items()
        for d, score in list(scores.items())[:TOP]
    )


def measure(args: argparse.Namespace, work: Path) -> None:
    def gdsbench(*words: object) -> str:
        command = [str(word) for word in (args.gdsbench, *words)]
        return subprocess.check_output(command, text=True)

    corpus, device = args.corpus, f"--device={args.device}"
    candidates = f"--candidates={corpus / 'candidates.trec'}"
    queries = load(corpus / "queries")
    (work / "queries").mkdir()
    for name in ("bow.npy", "lengths.npy", "ids.txt"):
        (work / "queries" / name).symlink_to((corpus / "queries" / name).resolve())
    source = [f"--{part}={corpus / part}" for part in ("bow", "lengths")]
    source.append(f"--ids={corpus / 'ids.txt'}")

    runs: dict[str, Run] = {}
    print("encoding   MiB  pack s  recall  nDCG@10    error  rerank ms  transport")
    for encoding in ENCODINGS:
        store, decoded = work / encoding, work / f"{encoding}-decoded"
        start = time.perf_counter()
        gdsbench("pack", store, *source, "--encoding", encoding)
        seconds = time.perf_counter() - start
        size = sum(file.stat().st_size for file in store.iterdir())
        ranked = gdsbench(
            "rerank", store, device, candidates, "--queries", work / "queries"
        )
        run = runs[encoding] = parse_run(ranked)
        gdsbench("get", store, device, "--ids", corpus / "ids.txt", "--out", decoded)
        timed = json.loads(
            gdsbench("run", store, device, candidates, "--op=rerank", "--json")
        )
        quality = ndcg(run, args.qrels) if args.qrels else float("nan")
        print(
            f"{encoding:<8} {size / 2**20:5.1f} {seconds:7.2f}",
            f"{recall(run, runs['fp16']):7.3f} {quality:8.4f}",
            f"{largest_error(run, queries, load(decoded)):8.1e}",
            f"{timed['p50_ms']:10.2f}  {timed['io']}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("gdsbench", type=Path)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--qrels", type=Path, help="TREC relevance judgements")
    parser.add_argument("--device", default="auto")
    with tempfile.TemporaryDirectory() as work:
        measure(parser.parse_args(), Path(work))


if __name__ == "__main__":
    main()
