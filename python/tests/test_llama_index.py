"""The LlamaIndex adapter, on a local store and on a server."""

import asyncio
import threading
from itertools import product

import numpy as np
import pytest
from conftest import need
from word_encoder import WordEncoder, relevance, tokens

need("llama_index.core")

from gdsembed.llama_index import Reranker, VectorStore
from llama_index.core import StorageContext, VectorStoreIndex
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.llms import MockLLM
from llama_index.core.node_parser import TokenTextSplitter
from llama_index.core.schema import (
    Document,
    ImageNode,
    IndexNode,
    MediaResource,
    Node,
    NodeRelationship,
    NodeWithScore,
    QueryBundle,
    RelatedNodeInfo,
    TextNode,
)
from llama_index.core.storage.docstore import SimpleDocumentStore
from llama_index.core.vector_stores import (
    MetadataFilter,
    MetadataFilters,
    VectorStoreQuery,
)
from llama_index.core.vector_stores.utils import build_metadata_filter_fn


def node(id, text, source, metadata):
    return TextNode(
        id_=id,
        text=text,
        metadata=metadata,
        excluded_embed_metadata_keys=list(metadata),
        relationships={NodeRelationship.SOURCE: RelatedNodeInfo(node_id=source)},
    )


NODES = [
    node("bees", "bees make honey", "zoo", {"n": 1, "tags": ["a", "b"], "text": "x"}),
    node("bears", "bears eat honey", "zoo", {"n": 2.5, "tags": ["b"], "a.b": "$ne"}),
    node("paris", "paris", "map", {"a": {"b": "$ne"}, "$or": 1, "doc_id": "zoo"}),
    node("empty", "", "None", {"n": None, "tags": [], "llama_index": "x"}),
]


@pytest.fixture
def encoder():
    return WordEncoder()


@pytest.fixture
def empty(location, encoder):
    store = VectorStore(location, encoder)
    yield store
    store.close()


@pytest.fixture
def store(empty):
    assert empty.add(NODES) == ids(NODES)
    return empty


def ids(nodes):
    return [node.node_id for node in nodes]


def condition(key, operator, value):
    return MetadataFilter(key=key, operator=operator, value=value)


def filters(*parts, condition="and"):
    return MetadataFilters(filters=list(parts), condition=condition)


def found(store, **limits):
    query = VectorStoreQuery(query_str="honey", similarity_top_k=10, **limits)
    return sorted(store.query(query).ids)


def splitter():
    return TokenTextSplitter(chunk_size=60, chunk_overlap=0, tokenizer=str.split)


def test_an_index_from_documents_and_after_reopening(empty, location, encoder):
    documents = [
        Document(id_="long", text="filler " * 100 + "honey", metadata={"n": 1}),
        Document(id_="short", text="paris"),
    ]
    VectorStoreIndex.from_documents(
        documents,
        StorageContext.from_defaults(vector_store=empty),
        transformations=[splitter()],
        embed_model=empty.embed_model,
    )
    empty.close()
    store = VectorStore(location, encoder)
    index = VectorStoreIndex.from_vector_store(
        store, store.embed_model, transformations=[splitter()]
    )
    [hit] = index.as_retriever(similarity_top_k=1).retrieve("honey")
    assert hit.text.endswith("honey") and hit.score == pytest.approx(1, abs=1e-3)
    [before] = store.get_nodes([hit.node.prev_node.node_id])
    assert (before.ref_doc_id, before.metadata) == ("long", {"n": 1})
    assert encoder.documents[0].startswith("n: 1\n\nfiller")

    index.update_ref_doc(Document(id_="long", text="bees"))
    assert sorted(node.text for node in store.get_nodes()) == ["bees", "paris"]
    answering = index.as_query_engine(
        MockLLM(), node_postprocessors=[Reranker(vector_store=store, top_n=1)]
    )
    assert [n.text for n in answering.retrieve(QueryBundle("paris"))] == ["paris"]
    store.close()


def test_a_pipeline_replaces_a_changed_document(empty):
    pipeline = IngestionPipeline(
        transformations=[splitter(), empty.embed_model],
        vector_store=empty,
        docstore=SimpleDocumentStore(),
    )
    for text in ("old", "new"):
        pipeline.run(documents=[Document(id_="a", text=text)])
    assert [node.text for node in empty.get_nodes()] == ["new"]


def test_every_kind_of_node_comes_back_whole(empty):
    children = [RelatedNodeInfo(node_id="child", metadata={"k": 1})]
    kinds = [
        *NODES,
        TextNode(text="a", start_char_idx=3, metadata_separator=";", mimetype="text/x"),
        Document(text="b", metadata={"k": 1}),
        Node(text_resource=MediaResource(text="c", mimetype="text/html")),
        Node(image_resource=MediaResource(path="image.png")),
        ImageNode(text="d", image="aGk="),
        TextNode(relationships={NodeRelationship.CHILD: children}),
        IndexNode(text="e", index_id="other", obj=TextNode(text="inner")),
    ]
    assert empty.get_nodes(empty.add(kinds)) == kinds
    empty.delete(kinds[5].node_id)
    assert kinds[5].node_id not in empty.client


def test_duplicates_numpy_values_and_the_size_limit(empty):
    source = Document(text="new", metadata={"n": np.int64(3)})
    [new] = splitter()([source])
    assert empty.add([TextNode(id_=new.node_id, text="old"), new]) == [new.node_id] * 2
    assert empty.get_nodes() == [new]
    with pytest.raises(ValueError, match="split the text"):
        empty.add([TextNode(text="x" * 2**20)])


def test_filters_mean_what_they_mean_in_llamaindex(store):
    metadata = {node.node_id: node.metadata for node in NODES}
    conditions = [
        *(condition("n", op, 1) for op in ("==", "!=", "<", "<=", ">", ">=")),
        *(condition("n", op, None) for op in ("==", "!=")),
        *(condition("n", op, v) for op in ("in", "nin") for v in ([2.5, 7.0], [])),
        *(condition("tags", op, v) for op in ("any", "all") for v in (["a", "b"], [])),
        condition("tags", "contains", "a"),
        condition("a.b", "==", "$ne"),
        condition("$or", "==", 1),
        *(condition(key, "==", "x") for key in ("text", "llama_index")),
    ]
    pairs = product(conditions, [condition("n", ">", 2)], ("and", "or", "not"))
    for given in (
        filters(),
        *map(filters, conditions),
        *(filters(a, b, condition=how) for a, b, how in pairs),
    ):
        want = sorted(filter(build_metadata_filter_fn(metadata.get, given), metadata))
        assert found(store, filters=given) == want, given
        assert sorted(ids(store.get_nodes(filters=given))) == want, given
    inner = filters(condition("n", "==", 1), condition("$or", "==", 1), condition="or")
    assert found(store, filters=filters(inner, condition="not")) == ["bears", "empty"]


def test_what_cannot_be_translated_is_refused_by_name(store):
    for operator in ("text_match", "text_match_insensitive", "is_empty", "in", "all"):
        with pytest.raises(ValueError, match=operator):
            found(store, filters=filters(condition("text", operator, "x")))
    with pytest.raises(ValueError, match="all documents or none"):
        found(store, filters=filters(condition="or"))
    with pytest.raises(TypeError, match="MetadataFilters"):
        found(store, filters={"n": 1})
    with pytest.raises(ValueError, match="'hybrid'"):
        found(store, mode="hybrid")
    with pytest.raises(ValueError, match="query_str"):
        store.query(VectorStoreQuery(query_embedding=[1.0]))


def test_limits_by_node_and_by_document(store):
    assert found(store, node_ids=["bees", "none"]) == ["bees"]
    assert found(store, doc_ids=["zoo"]) == ["bears", "bees"]
    assert found(store, doc_ids=["zoo"], node_ids=["bees", "paris"]) == ["bees"]
    assert found(store, doc_ids=[]) == store.get_nodes([]) == []
    for key, want in (("ref_doc_id", ["paris"]), ("doc_id", [])):
        assert found(store, filters=filters(condition(key, "==", "map"))) == want
    query = VectorStoreQuery(query_str="honey", doc_ids=["zoo"], similarity_top_k=9)
    assert store.query(query, where={"text": {"$exists": False}}).ids == ["bears"]


def test_deletes_and_replacing(store):
    with pytest.raises(ValueError, match="needs ids"):
        store.delete_nodes(filters=filters())
    store.delete_nodes([])
    store.delete(None)
    store.delete_nodes(["bees", "paris"], filters(condition("n", ">", 0)))
    assert found(store) == ["bears", "empty", "paris"]
    store.delete("zoo")
    assert found(store) == ["empty", "paris"]
    store.add(NODES[:1], replace=filters(condition("ref_doc_id", "==", "map")))
    assert found(store) == ["bees", "empty"]
    store.clear()
    assert found(store) == []


def test_a_node_that_is_hidden_during_a_get_is_left_out(store, monkeypatch):
    fetch = store.client.metadata

    def replace_then_fetch(*arguments, **options):
        store.add([node("bees", "a secret", "zoo", {"n": 9})])
        return fetch(*arguments, **options)

    monkeypatch.setattr(store.client, "metadata", replace_then_fetch)
    assert store.get_nodes(filters=filters(condition("n", "==", 1))) == []


def test_async_calls_leave_the_event_loop_free(empty, encoder, monkeypatch):
    def encode_elsewhere(texts):
        assert threading.current_thread() is not threading.main_thread()
        return [tokens(text) for text in texts]

    for call in ("encode_query", "encode_document"):
        monkeypatch.setattr(encoder, call, encode_elsewhere)

    async def use():
        index = VectorStoreIndex.from_vector_store(empty, empty.embed_model)
        await index.ainsert_nodes(NODES)
        hits = await index.as_retriever().aretrieve("bees honey")
        assert [hit.node for hit in hits] == NODES[:2]
        await index.adelete_ref_doc("zoo")
        await index.adelete_nodes(["paris"])
        assert await empty.aget_nodes() == NODES[3:]
        await empty.aclear()
        assert await empty.aget_nodes() == []

    asyncio.run(use())


def test_the_reranker_encodes_only_what_the_store_lacks(store, encoder):
    given = [NodeWithScore(node=n) for n in (*NODES, TextNode(text="fish eat honey"))]
    encoder.documents.clear()
    reranker, query = Reranker(vector_store=store, top_n=2), "fish eat honey"
    ranked = reranker.postprocess_nodes(given, query_str=query)
    assert encoder.documents == ["fish eat honey"]
    assert [hit.text for hit in ranked] == ["fish eat honey", "bears eat honey"]
    want = [relevance(query, hit.text) for hit in ranked]
    assert [hit.score for hit in ranked] == pytest.approx(want, abs=1e-3)


def test_documents_from_another_program_become_text_nodes(make, encoder):
    engine = make([5], [tokens("bees")], metadata=[{"text": "bees", "n": 1}])
    result = VectorStore(engine, encoder).query(VectorStoreQuery(query_str="bees"))
    assert result.nodes == [TextNode(id_="5", text="bees", metadata={"n": 1})]
