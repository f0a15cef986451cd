"""A LangChain vector store and re-ranker for multi-vector models, such as ColBERT."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeAlias
from uuid import uuid4

from langchain_core import structured_query, vectorstores
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.structured_query import Comparison, FilterDirective, Operation
from pydantic import ConfigDict, PositiveInt

from ._base import BaseEngine
from ._errors import InvalidError
from ._inputs import Array, IdList, each_id, in_order, paired
from ._metadata import Filter
from ._native import Path
from ._texts import Passage, TextStore, all_of, combine, compare, relevance

__all__ = ["Reranker", "Translator", "VectorStore"]

# A filter of the store, or LangChain's own Comparison or Operation.
AnyFilter: TypeAlias = Filter | FilterDirective | None

COMPARATORS = {
    name: f"${name}" for name in ("eq", "ne", "gt", "gte", "lt", "lte", "in", "nin")
} | {"contain": "$eq"}  # a list matches $eq if any of its elements does


class VectorStore(vectorstores.VectorStore):  # type: ignore[misc]
    """Keeps documents' text, metadata and token vectors in a gdsembed store.

    A search takes a `filter`, and the options of `Engine.search`, such as `group_by`.
    Each call has LangChain's async form too, which runs in a thread.

    Args:
        store: a folder, which gets an empty store if it has none; a server's URL; or an
            engine from `gdsembed.open` or `gdsembed.connect`.
        encoder: a MultiVectorEncoder of sentence-transformers, or a ColBERT of PyLate.
        text_field: the field of the store's metadata that has the text.
        options: for `gdsembed.open` or `gdsembed.connect`, such as `collection` and `token`.
    """

    def __init__(
        self,
        store: Path | BaseEngine,
        encoder: Any,
        *,
        text_field: str = "text",
        **options: Any,
    ) -> None:
        self._texts = TextStore(store, encoder, text_field, options)

    @classmethod
    def from_texts(
        cls,
        texts: Iterable[str],
        embedding: Any,
        metadatas: Iterable[Mapping[str, Any] | None] | None = None,
        *,
        store: Path | BaseEngine,
        ids: IdList = None,
        **options: Any,
    ) -> VectorStore:
        """Open `store` with `embedding` as its encoder, and add texts to what it has."""
        opened = cls(store, embedding, **options)
        try:
            opened.add_texts(texts, metadatas, ids=ids)
        except BaseException:
            opened.close()
            raise
        return opened

    @property
    def engine(self) -> BaseEngine:
        """The engine, for calls such as `count` and `update_metadata`."""
        return self._texts.engine

    def close(self) -> None:
        """Close the engine, unless you opened it yourself."""
        self._texts.close()

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: Iterable[Mapping[str, Any] | None] | None = None,
        *,
        ids: IdList = None,
        replace: AnyFilter = None,
        batch_size: int | None = None,
    ) -> list[str]:
        """Insert or replace documents, and return their ids.

        Args:
            ids: an id for each text. A text without an id gets a random UUID.
            replace: a filter. The same commit deletes the other documents that match it.
            batch_size: ignored. LangChain's `index` passes it.
        """
        if isinstance(texts, str) or isinstance(metadatas, Mapping):
            raise TypeError(
                "give a list of texts, and a list with a dict for each text"
            )
        contents = list(in_order(texts, "the texts"))
        nothing = [None] * len(contents)
        ids = nothing if ids is None else [ids] if isinstance(ids, str) else ids
        named = paired(contents, in_order(ids, "the ids"), "texts", "ids")
        given = paired(named, metadatas or nothing, "texts", "metadatas")
        passages = [
            Passage(_id(id), text, dict(metadata or {}))
            for (text, id), metadata in given
        ]
        self._texts.add(passages, contents, self._where(replace))
        return [passage.id for passage in passages]

    def delete(self, ids: IdList = None, *, filter: AnyFilter = None) -> bool:
        """Delete documents by ids, by a filter, or by both. Unknown ids are ignored."""
        self._texts.delete(ids, self._where(filter))
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """Return the documents that exist, in the order of `ids`."""
        return [_document(p) for p in self._texts.get([] if ids is None else ids)]

    def similarity_search(
        self, query: str, k: int = 4, filter: AnyFilter = None, **options: Any
    ) -> list[Document]:
        found = self.similarity_search_with_score(query, k, filter, **options)
        return [document for document, _ in found]

    def similarity_search_with_score(
        self, query: str, k: int = 4, filter: AnyFilter = None, **options: Any
    ) -> list[tuple[Document, float]]:
        """Return the best documents with their MaxSim scores. A higher score is better."""
        return self._search(self._texts.encoder.query(query), k, filter, **options)

    def similarity_search_by_vector(
        self, embedding: Any, k: int = 4, filter: AnyFilter = None, **options: Any
    ) -> list[Document]:
        """Search with a query that you have encoded, as a [tokens, width] array."""
        return [found for found, _ in self._search(embedding, k, filter, **options)]

    def max_marginal_relevance_search(self, *_: Any, **__: Any) -> list[Document]:
        raise NotImplementedError(
            '"mmr" compares single vectors: for varied hits, search with group_by="source"'
        )

    def _similarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **options: Any
    ) -> list[tuple[Document, float]]:
        tokens = self._texts.encoder.query(query)
        found = self._search(tokens, k, **options)
        return [(document, relevance(score, tokens)) for document, score in found]

    async def _asimilarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **options: Any
    ) -> list[tuple[Document, float]]:
        search = self._similarity_search_with_relevance_scores
        return await asyncio.to_thread(search, query, k, **options)

    def _search(
        self, tokens: Array, k: int, filter: AnyFilter = None, **options: Any
    ) -> list[tuple[Document, float]]:
        where = all_of(self._where(filter), self._where(options.pop("where", None)))
        found = self._texts.search(tokens, k, where, **options)
        return [(_document(passage), score) for passage, score in found]

    def _where(self, given: AnyFilter) -> Filter | None:
        if isinstance(given, FilterDirective):
            return self._translated(given)
        return self._texts.where(given)

    def _translated(self, given: Any) -> Filter:
        if isinstance(given, Operation):
            parts = [self._translated(part) for part in given.arguments]
            return combine(given.operator.value, parts)
        if given.comparator.value not in COMPARATORS:
            raise InvalidError(
                f"the store has no comparator {given.comparator.value!r}"
            )
        operator = COMPARATORS[given.comparator.value]
        return compare(
            self._texts.field(given.attribute), operator, _value(given.value)
        )


def _id(given: Any) -> str:
    return str(uuid4() if given is None or given == "" else next(each_id([given])))


def _value(given: Any) -> Any:
    """Unwrap the dates and times that LangChain's query parser makes."""
    match given:
        case {"type": "date", "date": str(day)}:
            return day
        case {"type": "datetime", "datetime": str(time)}:
            return datetime.fromisoformat(time.replace("Z", "+00:00"))
        case list() | tuple():
            return [_value(item) for item in given]
    return given


def _document(passage: Passage) -> Document:
    return Document(passage.text, id=passage.id, metadata=passage.metadata)


class Translator(structured_query.Visitor):  # type: ignore[misc]
    """The `structured_query_translator` for a SelfQueryRetriever on this vector store."""

    allowed_comparators = tuple(map(structured_query.Comparator, COMPARATORS))
    allowed_operators = tuple(structured_query.Operator)

    # The vector store takes LangChain's filters as they are.
    def visit_operation(self, operation: Operation) -> Operation:
        return operation

    def visit_comparison(self, comparison: Comparison) -> Comparison:
        return comparison

    def visit_structured_query(
        self, structured_query: structured_query.StructuredQuery
    ) -> tuple[str, dict[str, Any]]:
        query, where = structured_query.query, structured_query.filter
        return query, {} if where is None else {"filter": where}


class Reranker(BaseDocumentCompressor):  # type: ignore[misc]
    """Orders any retriever's documents by MaxSim, and adds `relevance_score` to their metadata.

    A document that `vector_store` has is scored from its stored vectors. Any other is encoded.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    vector_store: VectorStore
    top_n: PositiveInt | None = None
    """How many documents to keep. The default is all."""

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Any = None
    ) -> list[Document]:
        texts = self.vector_store._texts
        tokens = texts.encoder.query(query)
        passages = [Passage(d.id or "", d.page_content, {}) for d in documents]
        ranked = texts.rerank(tokens, passages, [p.text for p in passages], self.top_n)
        return [_scored(documents[i], relevance(score, tokens)) for i, score in ranked]


def _scored(document: Document, score: float) -> Document:
    metadata = {**document.metadata, "relevance_score": score}
    return document.model_copy(update={"metadata": metadata})
