"""Score encode.py's candidates in PyTorch, and compare with `gdsbench rerank`.

Prints nDCG@10 of each, and fails if the documents or the scores differ.
"""

import argparse
import sys
from pathlib import Path

import ir_measures
import numpy as np
import torch

TOLERANCE = 1e-3

Run = dict[str, dict[str, float]]
Vectors = dict[str, tuple[torch.Tensor, torch.Tensor]]


def load_part(folder: Path, part: str) -> torch.Tensor:
    shards = sorted((folder / part).glob("*.npy"), key=lambda path: int(path.stem))
    files = shards or [folder / f"{part}.npy"]
    return torch.from_numpy(np.concatenate([np.load(file) for file in files]))


def load(folder: Path) -> Vectors:
    ids = (folder / "ids.txt").read_text("utf-8").split()
    bow = load_part(folder, "bow").float().split(load_part(folder, "lengths").tolist())
    return dict(
        zip(ids, zip(load_part(folder, "cls").float(), bow, strict=True), strict=True)
    )


def read_run(path: Path) -> Run:
    run: Run = {}
    for hit in ir_measures.read_trec_run(str(path)):
        run.setdefault(hit.query_id, {})[hit.doc_id] = hit.score
    return run


def rerank(candidates: Run, queries: Vectors, documents: Vectors, weight: float) -> Run:
    def score(query: str, document: str) -> float:
        (query_cls, query_bow), (cls, bow) = queries[query], documents[document]
        max_sim = (query_bow @ bow.T).amax(1).sum()
        return float(weight * (query_cls @ cls) + (1 - weight) * max_sim)

    return {q: {d: score(q, d) for d in docs} for q, docs in candidates.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoded", type=Path, help="the folder that encode.py wrote")
    parser.add_argument("run", type=Path, help="the run that gdsbench rerank printed")
    parser.add_argument("qrels", type=Path, help="TREC relevance judgements")
    parser.add_argument("--cls-weight", type=float, default=0.5)
    args = parser.parse_args()

    candidates = read_run(args.encoded / "candidates.trec")
    queries, documents = load(args.encoded / "queries"), load(args.encoded)
    want = rerank(candidates, queries, documents, args.cls_weight)
    got = read_run(args.run)

    qrels = list(ir_measures.read_trec_qrels(str(args.qrels)))
    ndcg = ir_measures.nDCG @ 10
    for name, run in {"first stage": candidates, "PyTorch": want, "run": got}.items():
        print(f"{name:12} nDCG@10 {ndcg.calc_aggregate(qrels, run):.4f}")

    for query, docs in want.items():
        if got.get(query, {}).keys() != docs.keys():
            sys.exit(f"query {query}: the run's documents are not the candidates")
    errors = np.array([abs(got[q][d] - want[q][d]) for q in want for d in want[q]])
    print(f"{len(errors)} scores, largest difference {errors.max():.1e}")
    if not errors.max() <= TOLERANCE:
        sys.exit(f"the scores differ by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
