"""PyTerrier stages. They take embeddings from an earlier stage, in a column.

(encode_documents >> Indexer("store")).index(corpus)
pipeline = encode_queries >> Retriever("store")  # or: bm25 >> encode_queries >> Reranker(...)
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import tee
from typing import Any

import numpy as np
import pandas as pd
import pyterrier as pt

import gdsembed

from ._base import BaseEngine
from ._native import Path

__all__ = ["Indexer", "Reranker", "Retriever"]

QUERY_COLUMN, DOCUMENT_COLUMN = "query_embs", "doc_embs"  # as in pyterrier_colbert


class Indexer(pt.Indexer):  # type: ignore[misc]
    """Streams documents' `docno` and `column` into a new store.

    `options` go to `gdsembed.create`, and `index` returns the new engine.
    """

    def __init__(
        self, path: Path, column: str = DOCUMENT_COLUMN, **options: Any
    ) -> None:
        self.path, self.column, self.options = path, column, options

    def index_inputs(self) -> list[list[str]]:
        return [["docno", self.column]]

    def index(self, iter: Iterable[dict[str, Any]], **_: Any) -> gdsembed.Engine:
        for_ids, for_tokens = tee(iter)
        ids = (document["docno"] for document in for_ids)
        tokens = (document[self.column] for document in for_tokens)
        return gdsembed.create(self.path, ids, tokens, **self.options)


class _Stage(pt.Transformer):  # type: ignore[misc]
    def __init__(
        self, engine: BaseEngine | Path, column: str = QUERY_COLUMN, **options: Any
    ) -> None:
        self.engine = (
            engine if isinstance(engine, BaseEngine) else gdsembed.open(engine)
        )
        self.column, self.options = column, options

    def __repr__(self) -> str:
        return f"gdsembed.{type(self).__name__}"


class Retriever(_Stage):
    """Gives each query its best `num_results` documents.

    `engine` may be a path. `options` go to `Engine.search`.
    """

    def __init__(
        self,
        engine: BaseEngine | Path,
        column: str = QUERY_COLUMN,
        num_results: int = 1000,
        **options: Any,
    ) -> None:
        super().__init__(engine, column, **options)
        self.num_results = num_results

    def fuse_rank_cutoff(self, k: int) -> Retriever | None:
        """Let a compiled `Retriever(...) % k` read only what k results need."""
        if k >= self.num_results:
            return None
        return Retriever(self.engine, self.column, k, **self.options)

    def transform(self, inp: pd.DataFrame) -> pd.DataFrame:
        pt.validate.query_frame(inp, extra_columns=[self.column])
        queries = list(inp[self.column])
        found = self.engine.search_batch(queries, self.num_results, **self.options)
        rows = np.repeat(np.arange(len(inp)), [len(hits) for hits in found])
        return (
            inp.iloc[rows]
            .reset_index(drop=True)
            .assign(
                docno=[str(id) for hits in found for id, _ in hits],
                score=[score for hits in found for _, score in hits],
                rank=[rank for hits in found for rank in range(len(hits))],
            )
        )


class Reranker(_Stage):
    """Scores an earlier stage's results, and keeps their other columns.

    `engine` may be a path. `options` go to `Engine.rerank`. With `top_k` or
    `skip_missing`, the results that it leaves out are dropped from the frame.
    """

    def transform(self, inp: pd.DataFrame) -> pd.DataFrame:
        pt.validate.result_frame(inp, extra_columns=[self.column])
        results = inp.reset_index(drop=True).assign(score=np.nan)
        for _, group in results.groupby("qid", sort=False):
            if "rank" in group:  # a depth counts from the best
                group = group.sort_values("rank", kind="stable")
            names = group["docno"].astype(str)
            hits = self.engine.rerank(group[self.column].iloc[0], names, **self.options)
            scores = {str(id): score for id, score in hits}
            results.loc[group.index, "score"] = names.map(scores)
        ranked = pt.model.add_ranks(results.dropna(subset="score"))
        return ranked.sort_values(["qid", "rank"], ignore_index=True)
