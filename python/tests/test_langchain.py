"""The LangChain adapter, on a local store and on a server."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timezone
from uuid import UUID

import gdsembed
import numpy as np
import pytest
from conftest import need
from word_encoder import WordEncoder, relevance, tokens

need("langchain_tests")

from gdsembed import _texts
from gdsembed.langchain import Reranker, Translator, VectorStore
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.indexing import InMemoryRecordManager, index
from langchain_core.structured_query import Comparison, Operation, StructuredQuery
from langchain_tests.integration_tests import VectorStoreIntegrationTests

DOCUMENTS = [
    Document(
        "bees make honey",
        id="bees",
        metadata={"year": 2020, "groups": ["a", "b"], "text": "x", "day": "2024-01-02"},
    ),
    Document(
        "bears eat honey and fish",
        id="bears",
        metadata={"year": 2022, "groups": ["b"], "a.b": 1, "$or": "$ne", "_text": "x"},
    ),
    Document(
        "paris is in france",
        id="paris",
        metadata={"a": {"b": 1}, "llama_index": {"k": 1}, "c\\": 2},
    ),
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
    empty.add_documents(DOCUMENTS)
    return empty


def ids(documents):
    return [document.id for document in documents]


def comparison(attribute, comparator, value):
    return Comparison(comparator=comparator, attribute=attribute, value=value)


class TestStandardSuite(VectorStoreIntegrationTests):
    """All of LangChain's tests apply, since none of them looks at a vector."""

    @pytest.fixture
    def vectorstore(self, empty):
        return empty


def test_a_reopened_store_gives_back_every_key(store, location, encoder):
    store.close()
    reopened = VectorStore(location, encoder)
    assert reopened.get_by_ids(["bees", "none", "bears", "paris", "bees"]) == DOCUMENTS
    assert reopened.similarity_search("who makes honey bees", 2) == DOCUMENTS[:2]
    assert reopened.engine.metadata("bees")[0]["text"] == "bees make honey"
    reopened.close()


def test_scores_and_retrievers(store):
    want = [relevance("bees honey", d.page_content) for d in DOCUMENTS]
    raw = store.similarity_search_with_score("bees honey")
    assert [score / 3 for _, score in raw] == pytest.approx(want, abs=1e-3)
    scaled = store.similarity_search_with_relevance_scores("bees honey")
    assert [score for _, score in scaled] == pytest.approx(want, abs=1e-3)
    assert store.similarity_search_by_vector(tokens("paris"), 1) == DOCUMENTS[2:]

    options = {"score_threshold": 0.6, "filter": {"year": {"$ne": 2020}}}
    retriever = store.as_retriever(
        search_type="similarity_score_threshold", search_kwargs=options
    )
    assert ids(retriever.invoke("bees honey")) == ["bears"]
    assert ids(asyncio.run(retriever.ainvoke("bees honey"))) == ["bears"]
    with pytest.raises(NotImplementedError, match="group_by"):
        store.as_retriever(search_type="mmr").invoke("bees")


def test_filters(store):
    new_year = {"type": "date", "date": "2024-01-01"}
    recent, in_a = comparison("year", "gt", 2020), comparison("groups", "contain", "a")
    for where, want in [
        ({}, "bears bees paris"),
        ({"year": {"$gte": 2021}}, "bears"),
        ({"text": "x"}, "bees"),
        ({"$not": {"$or": [{"text": "x"}, {"_text": "x"}]}}, "paris"),
        ({"llama_index.k": 1}, "paris"),
        ({"a.b": 1}, "paris"),
        ({"day": date(2024, 1, 2)}, "bees"),
        (comparison("a.b", "eq", 1), "bears"),
        (comparison("c\\", "lte", 2), "paris"),
        (comparison("$or", "eq", "$ne"), "bears"),
        (comparison("text", "in", ["x"]), "bees"),
        (comparison("year", "nin", [2020]), "bears paris"),
        (comparison("year", "eq", None), ""),
        (comparison("year", "in", [None]), ""),
        (comparison("day", "gte", new_year), "bees"),
        (Operation(operator="or", arguments=[recent, in_a]), "bears bees"),
        (Operation(operator="and", arguments=[recent, in_a]), ""),
        (Operation(operator="not", arguments=[recent, in_a]), "paris"),
    ]:
        found = store.similarity_search("honey", filter=where)
        assert sorted(ids(found)) == want.split(), where
    for where, message in [
        (comparison("year", "eq", {"$ne": 0}), "takes strings"),
        (comparison("text", "like", "x%"), "'like'"),
        (Operation(operator="or", arguments=[]), "all documents or none"),
        ({"text": {"$regex": "x"}}, "regex"),
        (lambda document: True, "must be a dict"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            store.similarity_search("honey", filter=where)
    with pytest.raises(TypeError, match="'filters'"):
        store.similarity_search("honey", filters={"year": 2020})


def test_a_self_query_with_a_time(empty):
    times = [{"at": datetime(2024, 1, 2, hour, tzinfo=timezone.utc)} for hour in (3, 4)]
    empty.add_texts(["early", "late"], times, ids=["early", "late"])
    at_three = {"type": "datetime", "datetime": "2024-01-02T03:00:00Z"}
    asked = StructuredQuery(query="late", filter=comparison("at", "lte", at_three))
    query, options = asked.accept(Translator())
    assert ids(empty.search(query, "similarity", **options)) == ["early"]


def test_grouping_by_a_key_with_the_text_fields_name(empty):
    empty.add_texts(["a b", "a", "c"], [{"text": 1}, {"text": 1}, {"text": 2}])
    found = empty.similarity_search("a b", group_by="text")
    assert [document.page_content for document in found] == ["a b", "c"]


def test_ids_duplicates_and_empty_texts(empty):
    assert empty.add_texts([]) == []
    given = ["x", None, "x", 7, UUID(int=1)]
    made = empty.add_texts(iter(["old", "", "new", "é\0", " "]), ids=given)
    assert made == ["x", str(UUID(made[1])), "x", "7", str(UUID(int=1))]
    assert [d.page_content for d in empty.get_by_ids(made)] == ["new", "", "é\0", " "]
    assert len(empty.similarity_search("", 10)) == 4


def test_adding_again_replaces_all_the_metadata(store):
    store.add_texts(["wasps"], ids=["bees"])
    assert store.get_by_ids(["bees"]) == [Document("wasps", id="bees")]


def test_a_bad_document_stops_the_add_before_any_commit(empty, encoder, monkeypatch):
    monkeypatch.setattr(_texts, "COMMIT_DOCUMENTS", 1)
    for arguments, message in [
        ({"texts": ["a", "b", "x" * 2**20]}, "split the text"),
        ({"texts": ["a", "b", None]}, "not a string"),
        ({"texts": list("abc"), "metadatas": [{}, {}, {"x": b""}]}, "bytes"),
        ({"texts": list("abc"), "metadatas": [{}]}, "differ in number"),
        ({"texts": list("abc"), "ids": ["a"]}, "differ in number"),
        ({"texts": "abc"}, "a list of texts"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            empty.add_texts(**arguments)
    assert (len(empty.engine), encoder.documents) == (0, [])


def test_more_text_than_fits_in_a_servers_request_or_answer(empty, encoder):
    texts = [f"word{i} " + "." * 1_000_000 for i in range(70)]
    made = empty.add_texts(texts)
    assert len(empty.engine) == 70
    assert empty.similarity_search("word44", 1) == [Document(texts[44], id=made[44])]
    found = empty.get_by_ids(made)
    assert ids(found) == made
    encoder.documents.clear()
    best = Reranker(vector_store=empty, top_n=1).compress_documents(found, "word69")
    assert (ids(best), len(encoder.documents)) == ([made[69]], 0)


def test_the_engines_where_applies_together_with_a_filter(store):
    found = store.similarity_search("x", filter={"groups": "b"}, where={"text": "x"})
    assert ids(found) == ["bees"]
    assert not store.similarity_search("x", filter={"year": 2022}, where={"text": "x"})


def test_replace_keeps_every_new_document(store, monkeypatch):
    monkeypatch.setattr(_texts, "COMMIT_DOCUMENTS", 1)
    new = [Document(text, id=text, metadata={"text": "x"}) for text in "abc"]
    store.add_documents(new, replace={"text": "x"})
    assert sorted(store.engine.ids()) == ["a", "b", "bears", "c", "paris"]


def test_deletes(store):
    for where in (None, {}):
        with pytest.raises(ValueError, match="needs ids"):
            store.delete(filter=where)
    store.delete([])
    store.delete(["bees", "paris"], filter={"groups": "b"})
    assert sorted(store.engine.ids()) == ["bears", "paris"]
    asyncio.run(store.adelete(filter={"year": 2022}))
    assert list(store.engine.ids()) == ["paris"]


def test_langchains_indexing(empty):
    records = InMemoryRecordManager("test")
    index(DOCUMENTS, records, empty, cleanup="full", key_encoder="sha256")
    index(DOCUMENTS[:1], records, empty, cleanup="full", key_encoder="sha256")
    assert [d.page_content for d in empty.similarity_search("a")] == ["bees make honey"]


def test_from_documents(tmp_path, encoder):
    store = VectorStore.from_documents(DOCUMENTS[:2], encoder, store=tmp_path / "s")
    again = asyncio.run(
        VectorStore.afrom_documents(DOCUMENTS[2:], encoder, store=store.engine)
    )
    again.close()  # it did not open the engine
    assert store.get_by_ids(ids(DOCUMENTS)) == DOCUMENTS
    store.close()


def test_a_store_that_another_program_made(make, encoder):
    metadata = [{"body": "bees", "text": 1}, None]
    engine = make([5, 6], [tokens("bees"), tokens("paris")], metadata=metadata)
    store = VectorStore(engine, encoder, text_field="body")
    assert store.similarity_search("bees") == [
        Document("bees", id="5", metadata={"text": 1}),
        Document("", id="6"),
    ]
    given = [Document("fish", id="fish"), Document("not stored", id="6")]
    ranked = Reranker(vector_store=store).compress_documents(given, "paris")
    assert (ids(ranked), encoder.documents) == (["6", "fish"], ["fish"])
    assert store.get_by_ids(["fish"]) == []


def test_the_reranker_encodes_only_what_the_store_lacks(store, encoder):
    given = [
        *DOCUMENTS[::-1],
        Document("honey"),
        Document("bees eat honey", id="paris"),
    ]
    reranker, query = Reranker(vector_store=store, top_n=4), "bees eat honey"
    encoder.documents.clear()
    ranked = asyncio.run(reranker.acompress_documents(given, query))
    assert encoder.documents == ["honey", "bees eat honey"]
    want = sorted(given, key=lambda d: -relevance(query, d.page_content))[:4]
    assert [d.page_content for d in ranked] == [d.page_content for d in want]
    assert [d.metadata["relevance_score"] for d in ranked] == pytest.approx(
        [relevance(query, d.page_content) for d in want], abs=1e-3
    )
    assert not any("relevance_score" in d.metadata for d in given)
    assert reranker.compress_documents([], query) == []


def test_a_single_vector_model_is_refused(tmp_path):
    class Pooling(WordEncoder):
        def encode_document(self, texts):
            return np.ones((len(texts), 8))

    for model in (DeterministicFakeEmbedding(size=8), "colbert", Pooling()):
        with pytest.raises(TypeError, match="a vector for each token"):
            VectorStore.from_texts(["a"], model, store=tmp_path / "s")


def test_stores_that_share_an_encoder_take_turns_with_it(tmp_path):
    busy = threading.Lock()

    class Unshareable(WordEncoder):
        def encode_query(self, texts):
            assert busy.acquire(blocking=False)
            time.sleep(0.005)
            busy.release()
            return super().encode_query(texts)

    with (
        gdsembed.open(tmp_path / "s", create=True) as engine,
        ThreadPoolExecutor(4) as pool,
    ):
        stores = [VectorStore(engine, e) for e in [Unshareable()] * 8]
        assert list(pool.map(lambda s: s.similarity_search("a"), stores)) == [[]] * 8
