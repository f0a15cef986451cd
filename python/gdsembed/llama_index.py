"""A LlamaIndex vector store and re-ranker for multi-vector models, such as ColBERT."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any

from llama_index.core import schema
from llama_index.core.embeddings import MockEmbedding
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import (
    BaseNode,
    MetadataMode,
    NodeWithScore,
    QueryBundle,
    TextNode,
)
from llama_index.core.vector_stores.types import (
    BasePydanticVectorStore,
    MetadataFilter,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryMode,
    VectorStoreQueryResult,
)
from pydantic import ConfigDict, PositiveInt, PrivateAttr
from pydantic_core import from_json, to_json

from ._base import BaseEngine
from ._errors import InvalidError
from ._metadata import Filter, plain
from ._native import Path
from ._texts import NODE_FIELD, Passage, TextStore, all_of, combine, compare, relevance

__all__ = ["Reranker", "VectorStore"]

SOURCE_FIELD = f"{NODE_FIELD}.ref_doc_id"
# In LlamaIndex's other stores, a filter can name a node's source document by these keys.
SOURCE_KEYS = "ref_doc_id", "doc_id", "document_id"
OPERATORS = {
    "==": "$eq",
    "!=": "$ne",
    ">": "$gt",
    ">=": "$gte",
    "<": "$lt",
    "<=": "$lte",
    "in": "$in",
    "nin": "$nin",
    "any": "$in",
    "contains": "$eq",
}
NODE_CLASSES = {
    kind.class_name(): kind
    for kind in (
        schema.Document,
        schema.ImageDocument,
        schema.ImageNode,
        schema.IndexNode,
        schema.Node,
    )
}
# The parts of a node that the store keeps elsewhere, or does not need.
KEPT_ELSEWHERE = {
    "id_": True,
    "embedding": True,
    "metadata": True,
    "text": True,
    "text_resource": {"text"},
}
# The key that lists the relationships whose metadata is the node's own.
SAME_METADATA = "same_metadata"
_validate_text_node = TextNode.__pydantic_validator__.validate_python


class VectorStore(BasePydanticVectorStore):  # type: ignore[misc]
    """Keeps nodes and their token vectors in a gdsembed store.

    It encodes text itself, so give an index the placeholder `embed_model` of this object.

    Args:
        store: a folder, which gets an empty store if it has none; a server's URL; or an
            engine from `gdsembed.open` or `gdsembed.connect`.
        encoder: a MultiVectorEncoder of sentence-transformers, or a ColBERT of PyLate.
        text_field: the field of the store's metadata that has the text.
        options: for `gdsembed.open` or `gdsembed.connect`, such as `collection` and `token`.
    """

    stores_text: bool = True
    is_embedding_query: bool = False
    _texts: TextStore = PrivateAttr()

    def __init__(
        self,
        store: Path | BaseEngine,
        encoder: Any,
        *,
        text_field: str = "text",
        **options: Any,
    ) -> None:
        super().__init__()
        self._texts = TextStore(store, encoder, text_field, options)

    @classmethod
    def class_name(cls) -> str:
        return "GdsembedVectorStore"

    @property
    def client(self) -> BaseEngine:
        """The engine, for calls such as `count` and `update_metadata`."""
        return self._texts.engine

    @property
    def embed_model(self) -> MockEmbedding:
        """A model that does no work, for an index or a pipeline, which must have a model."""
        return MockEmbedding(embed_dim=1)

    def close(self) -> None:
        """Close the engine, unless you opened it yourself."""
        self._texts.close()

    def add(
        self, nodes: Sequence[BaseNode], *, replace: MetadataFilters | None = None
    ) -> list[str]:
        """Insert or replace nodes. The same commit deletes the other matches of `replace`."""
        passages = [_passage(node) for node in nodes]
        contents = [node.get_content(MetadataMode.EMBED) for node in nodes]
        self._texts.add(passages, contents, self._where(replace))
        return [passage.id for passage in passages]

    def delete(self, ref_doc_id: str, **_: Any) -> None:
        """Delete the nodes that were made from a document."""
        self._texts.delete(None, _from_documents([ref_doc_id]))

    def delete_nodes(
        self,
        node_ids: list[str] | None = None,
        filters: MetadataFilters | None = None,
        **_: Any,
    ) -> None:
        """Delete nodes by ids, by filters, or by both. Unknown ids are ignored."""
        self._texts.delete(node_ids, self._where(filters))

    def clear(self) -> None:
        self._texts.delete(self.client.ids())

    def get_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        """Return nodes by ids, by filters, or by both. With neither, return all nodes."""
        return [_node(p) for p in self._texts.get(node_ids, self._where(filters))]

    def query(
        self, query: VectorStoreQuery, where: Filter | None = None, **options: Any
    ) -> VectorStoreQueryResult:
        """Search for `query.query_str`. Similarities are from 0 to 1.

        A retriever's `vector_store_kwargs` may have `where`, a filter in the store's own
        language, and other options of `Engine.search`, such as `group_by`.
        """
        if query.mode != VectorStoreQueryMode.DEFAULT:
            mode = VectorStoreQueryMode(query.mode).value
            raise InvalidError(f"the store has no query mode {mode!r}, only 'default'")
        if query.query_str is None:
            raise InvalidError("the query needs a query_str, which the store encodes")
        # VectorStoreIndex.as_retriever passes an empty list to mean every node.
        if query.node_ids:
            options = dict(only=query.node_ids, **options)
        texts = self._texts
        sources = None if query.doc_ids is None else _from_documents(query.doc_ids)
        where = all_of(self._where(query.filters), texts.where(where), sources)
        tokens = texts.encoder.query(query.query_str)
        found = texts.search(tokens, query.similarity_top_k, where, **options)
        return VectorStoreQueryResult(
            nodes=[_node(passage) for passage, _ in found],
            similarities=[relevance(score, tokens) for _, score in found],
            ids=[passage.id for passage, _ in found],
        )

    # LlamaIndex's own async forms would block the event loop.

    async def async_add(self, nodes: Sequence[BaseNode], **options: Any) -> list[str]:
        return await asyncio.to_thread(self.add, nodes, **options)

    async def adelete(self, ref_doc_id: str, **_: Any) -> None:
        await asyncio.to_thread(self.delete, ref_doc_id)

    async def adelete_nodes(
        self,
        node_ids: list[str] | None = None,
        filters: MetadataFilters | None = None,
        **_: Any,
    ) -> None:
        await asyncio.to_thread(self.delete_nodes, node_ids, filters)

    async def aclear(self) -> None:
        await asyncio.to_thread(self.clear)

    async def aget_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        return await asyncio.to_thread(self.get_nodes, node_ids, filters)

    async def aquery(
        self, query: VectorStoreQuery, **options: Any
    ) -> VectorStoreQueryResult:
        return await asyncio.to_thread(self.query, query, **options)

    def _where(self, filters: MetadataFilters | None) -> Filter | None:
        return None if filters is None else self._translated(filters)

    def _translated(self, given: MetadataFilters | MetadataFilter) -> Filter:
        if isinstance(given, MetadataFilters):
            parts = [self._translated(part) for part in given.filters]
            return combine(given.condition.value if given.condition else "and", parts)
        if not isinstance(given, MetadataFilter):
            raise TypeError(
                f"filters must be MetadataFilters, not {type(given).__name__}"
            )
        field = self._texts.field(given.key)
        if given.key not in SOURCE_KEYS:
            return _condition(field, given)
        # A node that has such a key in its own metadata is compared by that value.
        own = [{field: {"$exists": True}}, _condition(field, given)]
        source = [{field: {"$exists": False}}, _condition(SOURCE_FIELD, given)]
        return {"$or": [{"$and": own}, {"$and": source}]}


def _condition(field: str, given: MetadataFilter) -> Filter:
    operator = given.operator.value
    if operator in OPERATORS:
        return compare(field, OPERATORS[operator], given.value)
    if operator != "all":
        raise InvalidError(f"the store has no filter operator {operator!r}")
    if not isinstance(given.value, list):
        raise InvalidError(f"the operator 'all' takes a list, and got {given.value!r}")
    elements = [compare(field, "$eq", value) for value in given.value]
    return {"$and": [{field: {"$exists": True}}, *elements]}


def _from_documents(ref_doc_ids: Sequence[str]) -> Filter:
    return compare(SOURCE_FIELD, "$in", ref_doc_ids)


def _passage(node: BaseNode) -> Passage:
    metadata = plain(node.metadata)
    rest = node.to_dict(exclude=KEPT_ELSEWHERE, exclude_defaults=True)
    rest.pop("text", None)  # a Document adds it again
    if rest["class_name"] not in NODE_CLASSES:
        del rest["class_name"]
    # A splitter copies a node's metadata into its relationships. Those copies are left out.
    for kind, related in rest.get("relationships", {}).items():
        if isinstance(related, dict):
            del related["class_name"]
            if plain(related.get("metadata")) == metadata:
                del related["metadata"]
                rest.setdefault(SAME_METADATA, []).append(kind)
    # A Document that was added without being split is its own source.
    is_document = isinstance(node, schema.Document)
    source = node.ref_doc_id or (node.node_id if is_document else None)
    # As one string, the rest adds one term to the store's indexes instead of dozens.
    kept = {"ref_doc_id": source, "node": to_json(rest, fallback=plain).decode()}
    return Passage(node.node_id, node.get_content(MetadataMode.NONE), metadata, kept)


def _node(passage: Passage) -> BaseNode:
    """Rebuild a node. A document that another program has put becomes a TextNode."""
    id, text, metadata, kept = passage
    fields = from_json(kept["node"], cache_strings="keys") if kept else {}
    for kind in fields.pop(SAME_METADATA, ()):
        fields["relationships"][kind]["metadata"] = metadata
    fields["id_"], fields["text"], fields["metadata"] = id, text, metadata
    if "class_name" not in fields:
        # This is TextNode(**fields) without its two layers of __init__, which slow each hit.
        return _validate_text_node(fields, self_instance=object.__new__(TextNode))
    node_class = NODE_CLASSES[fields["class_name"]]
    if not issubclass(node_class, TextNode):
        del fields["text"]
        if "text_resource" in fields:
            fields["text_resource"]["text"] = text
    return node_class.from_dict(fields)


class Reranker(BaseNodePostprocessor):  # type: ignore[misc]
    """Orders any retriever's nodes by MaxSim, and gives them scores from 0 to 1.

    A node that `vector_store` has is scored from its stored vectors. Any other is encoded.
    """

    model_config = ConfigDict(extra="forbid")

    vector_store: VectorStore
    top_n: PositiveInt | None = None
    """How many nodes to keep. The default is all."""

    @classmethod
    def class_name(cls) -> str:
        return "GdsembedReranker"

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        if query_bundle is None:
            raise InvalidError("a re-rank needs a query_str or a query_bundle")
        texts = self.vector_store._texts
        tokens = texts.encoder.query(query_bundle.query_str)
        passages = [
            Passage(n.node_id, n.get_content(MetadataMode.NONE), {}) for n in nodes
        ]
        contents = [n.get_content(MetadataMode.EMBED) for n in nodes]
        return [
            NodeWithScore(node=nodes[i].node, score=relevance(score, tokens))
            for i, score in texts.rerank(tokens, passages, contents, self.top_n)
        ]
