"""Have FastPlaid write a small index of synthetic documents, and score some queries.

Run it from here, with fast-plaid 1.7. With FAST_PLAID_KEEP_SHARDS set, it would also keep the
files that earlier versions had.
"""

import json
from pathlib import Path

import torch
from fast_plaid.search import FastPlaid


def vectors(count: int) -> torch.Tensor:
    return torch.nn.functional.normalize(torch.randn(count, 16), dim=1)


def main() -> None:
    torch.manual_seed(0)
    documents = [vectors(3 + i % 5) for i in range(60)]
    queries = vectors(3 * 4).reshape(3, 4, 16).half().float()
    for bits in (2, 4):
        folder = Path(f"plaid/{bits}bit")
        index = FastPlaid(index=str(folder), device="cpu")
        index.create(documents[:50], nbits=bits, start_from_scratch=0)
        index.update(documents[50:], start_from_scratch=0)
        index.delete([7])
        hits = index.search(queries, top_k=10, n_ivf_probe=64)
        needed = "metadata", "doclens", "centroids", "bucket_weights", "merged"
        for file in folder.iterdir():
            if not file.name.startswith(needed) or "manifest" in file.name:
                file.unlink()
        answers = [
            {"query": query, "scores": dict(found)}
            for query, found in zip(queries.tolist(), hits, strict=True)
        ]
        (folder / "answers.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    main()
