"""Print a TREC run of true nearest neighbours, to replay with gdsbench run.

    gdsbench get STORE --out all
    python bench/neighbours.py all > neighbours.trec

The queries are random documents, and the search over CLS vectors is exact.
"""

import argparse
from pathlib import Path

import numpy as np


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("export", type=Path, help="the output of gdsbench get")
    parser.add_argument("--queries", type=int, default=200)
    parser.add_argument("--k", type=int, default=1000)
    args = parser.parse_args()
    ids = (args.export / "ids.txt").read_text().split()
    vectors = np.load(args.export / "cls.npy").astype(np.float32)
    for query in np.random.default_rng(0).choice(len(ids), args.queries, replace=False):
        scores = vectors @ vectors[query]
        for rank, row in enumerate(np.argsort(-scores)[: args.k], 1):
            print(query, "Q0", ids[row], rank, f"{scores[row]:.6f}", "exact")


if __name__ == "__main__":
    main()
