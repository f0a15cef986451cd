"""Measure what the LangChain and LlamaIndex adapters add to `Engine.search`.

    python bench/adapters.py

It needs the package with both extras. It makes a temporary store of random vectors, with
passages as LlamaIndex's splitter makes them. The encoder only looks its vectors up.

Each query goes through every contender in a random order. A figure is the median of the
differences from `Engine.search`, which returns no text, and then the median of the rounds.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import gdsembed
import numpy as np
from gdsembed import langchain, llama_index
from llama_index.core.node_parser import TokenTextSplitter
from llama_index.core.schema import Document
from llama_index.core.vector_stores import VectorStoreQuery
from rounds import add_rounds, summary

WIDTH, QUERY_TOKENS, PASSAGE_WORDS, PASSAGES_IN_A_FILE = 128, 32, 100, 20
VOCABULARY = 5000
BASELINE = "Engine.search"
random = np.random.default_rng(0)


def words(count: int) -> str:
    return " ".join(f"w{n}" for n in random.integers(VOCABULARY, size=count))


class Encoder:
    def __init__(self, queries: int) -> None:
        table = random.normal(size=(VOCABULARY, WIDTH)).astype(np.float32)
        self._table = table / np.linalg.norm(table, axis=1, keepdims=True)
        texts = [words(QUERY_TOKENS) for _ in range(queries)]
        self.queries = dict(zip(texts, self.encode_document(texts), strict=True))

    def encode_query(self, texts: list[str]) -> list[Any]:
        return [self.queries[text] for text in texts]

    def encode_document(self, texts: list[str]) -> list[Any]:
        numbers = ([int(w[1:]) for w in text.split() if w[0] == "w"] for text in texts)
        return [self._table[rows] for rows in numbers]


def measure(engine: gdsembed.Engine, args: argparse.Namespace) -> None:
    encoder, top_k = Encoder(args.queries), args.top_k
    for_langchain = langchain.VectorStore(engine, encoder)
    for_llama_index = llama_index.VectorStore(engine, encoder)
    files = [
        Document(
            text=words(PASSAGE_WORDS * PASSAGES_IN_A_FILE),
            metadata={"source": f"manuals/{n}.pdf", "lang": "en", "year": 2000 + n},
        )
        for n in range(args.passages // PASSAGES_IN_A_FILE)
    ]
    splitter = TokenTextSplitter(PASSAGE_WORDS + 8, 0, tokenizer=str.split)
    for_llama_index.add(splitter(files))
    engine.build_sketch()

    contenders: dict[str, Callable[[str], object]] = {
        BASELINE: lambda text: engine.search(encoder.queries[text], top_k),
        "Engine.search with metadata=True": lambda text: engine.search(
            encoder.queries[text], top_k, metadata=True
        ),
        "LangChain": lambda text: for_langchain.similarity_search(text, top_k),
        "LlamaIndex": lambda text: for_llama_index.query(
            VectorStoreQuery(query_str=text, similarity_top_k=top_k)
        ),
    }
    clock = time.process_time if args.cpu_time else time.perf_counter
    figures: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(args.rounds):
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for text in encoder.queries:
            for name in random.permutation(list(contenders)):
                start = clock()
                contenders[name](text)
                times[name].append(1000 * (clock() - start))
        for name, own in times.items():
            extra = own if name == BASELINE else np.subtract(own, times[BASELINE])
            figures[name].append(statistics.median(extra))
    print(f"{len(engine):,} passages, top {top_k}")
    for name, values in figures.items():
        print(f"{name}, ms{'' if name == BASELINE else ' more'}: {summary(values)}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--passages", type=int, default=1000)
    parser.add_argument("--queries", type=int, default=100, help="in each round")
    parser.add_argument("--top-k", type=int, default=10)
    parser.add_argument(
        "--cpu-time", action="store_true", help="count CPU time, on a busy machine"
    )
    add_rounds(parser)
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as work,
        gdsembed.open(f"{work}/store", create=True) as engine,
    ):
        measure(engine, args)


if __name__ == "__main__":
    main()
