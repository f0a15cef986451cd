"""The calls that a local engine and a server share. Each test runs against both."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import gdsembed
import numpy as np
import pytest
from conftest import WIDTH, assert_same, maxsim, random_documents

QUERY = random_documents(1, seed=5, longest=30)[0]


@pytest.fixture(params=[int, "doc é {}".format], ids=["numbers", "strings"])
def ids(request, documents):
    return [request.param(3 * i + 1) for i in range(len(documents))]


def test_scores_agree_with_float64(make, ids, documents):
    engine = make(ids, documents)
    scores = np.array([maxsim(QUERY, document) for document in documents])
    order = np.argsort(-scores)
    for hits in (engine.search(QUERY, 7, exact=True), engine.rerank(QUERY, ids, 7)):
        assert list(hits.ids) == [ids[i] for i in order[:7]]
        np.testing.assert_allclose(hits.scores, scores[order[:7]], rtol=1e-5)
    assert list(engine.search(QUERY)) == list(engine.rerank(QUERY, ids, 10))
    assert len(engine.rerank(QUERY, ids)) == len(engine.search(QUERY, 1000)) == len(ids)


def test_batches_and_asyncio_agree_with_single_calls(make, ids, documents):
    engine, queries = make(ids, documents), random_documents(3, seed=1)
    lists = [ids[:5], [], ids[3:20]]
    searched = [list(engine.search(query)) for query in queries]
    ranked = [list(engine.rerank(*pair)) for pair in zip(queries, lists, strict=True)]
    assert [list(hits) for hits in engine.search_batch(queries)] == searched
    assert [list(hits) for hits in engine.rerank_batch(queries, lists)] == ranked
    assert engine.search_batch([]) == engine.rerank_batch([], []) == []

    async def together():
        calls = (
            *map(engine.search_async, queries),
            *map(engine.rerank_async, queries, lists),
        )
        return [list(hits) for hits in await asyncio.gather(*calls)]

    assert asyncio.run(together()) == searched + ranked
    with ThreadPoolExecutor(8) as threads:
        assert [
            list(h) for h in threads.map(engine.search, queries * 20)
        ] == searched * 20


def test_options(make, ids, documents):
    engine = make(ids, documents)
    best = [id for id, _ in engine.search(QUERY, 60)]
    assert list(engine.search(QUERY, 2, exclude=best[:1]).ids) == best[1:3]
    assert list(engine.search(QUERY, only={best[30], best[9], 0}).ids) == [
        best[9],
        best[30],
    ]
    assert len(engine.search(QUERY, only=[])) == 0
    assert engine.rerank(QUERY, ids[:3], depth=2).scored.tolist() == [True, True, False]
    assert list(engine.rerank(QUERY, [ids[0], 0, -1], skip_missing=True).ids) == ids[:1]
    assert list(engine.rerank(QUERY, [ids[0], -1]).ids) == ids[:1]
    assert len(engine.rerank(QUERY, ids, 3, shortlist="auto")) == 3


def test_read_put_and_delete(make, ids, documents):
    engine = make(ids[:50], documents[:50])
    engine.put(ids[40:], documents[:20])
    engine.put(ids[0], np.zeros((0, WIDTH)))
    want = [documents[5], np.zeros((0, WIDTH)), documents[19], documents[5]]
    for padded in (False, True):
        batch = engine.read([ids[45], ids[0], ids[59], ids[5]], padded=padded)
        assert_same(batch.documents(), want)
        assert batch.cls is None and len(batch.bow.shape) == 2 + padded
    assert len(engine.read([])) == 0 and engine.read([]).bow.shape == (0, WIDTH)
    with pytest.raises(KeyError, match="9999"):
        engine.delete([ids[1], 9999])
    assert engine.delete([ids[1], 9999], skip_missing=True).tolist() == [True, False]
    engine.compact(cluster=True)
    assert len(engine) == 59 and engine.info()["store"]["segments"] == 1
    assert ids[1] not in list(engine.search(QUERY, 60).ids)
    assert engine.stats()["requests"] > 0


def test_a_number_is_its_decimal_and_never_a_position(make, documents):
    named = make(["1", "0", "x"], documents[:3])
    assert_same(named.read([0, 1]).documents(), [documents[1], documents[0]])
    with pytest.raises(KeyError, match='"2"'):
        named.read([2])
    numbered = make([5, 6], documents[:2])
    numbered.put("7", documents[2])
    assert sorted(numbered.rerank(QUERY, ["7", "5"]).ids.tolist()) == [5, 7]
    with pytest.raises(ValueError, match="007"):
        numbered.put("007", documents[2])


def test_cls_vectors(make, documents):
    vectors = np.random.default_rng(2).normal(size=(60, 4)).astype(np.float16)
    query = np.array([1, 0, 2, 0], np.float32)
    both, alone = make(None, documents, cls=vectors), make(None, cls=vectors)
    want = 0.25 * (vectors[7] @ query) + 0.75 * maxsim(QUERY, documents[7])
    got = both.rerank(QUERY, [7], cls=query, cls_weight=0.25).scores[0]
    assert got == pytest.approx(want, rel=1e-5)
    assert alone.search(cls=query).ids[0] == (vectors @ query).argmax()
    np.testing.assert_array_equal(alone.read([3, 1]).cls.numpy(), vectors[[3, 1]])
    assert alone.read([3]).bow is None


def test_explain(make, ids, documents):
    explained = make(ids, documents).explain(QUERY, ids[4])
    similarities = QUERY.astype(float) @ documents[4].astype(float).T
    assert explained.tokens.tolist() == similarities.argmax(axis=1).tolist()
    np.testing.assert_allclose(
        explained.similarities, similarities.max(axis=1), atol=1e-4
    )


def test_errors_name_their_cause_and_change_nothing(make, documents):
    engine, good = make(None, documents), documents[0]
    for error, cause, call in [
        (KeyError, "77", lambda: engine.rerank(QUERY, [1, 77])),
        (KeyError, "nope", lambda: engine.read(["nope"])),
        (KeyError, "77", lambda: engine.explain(QUERY, 77)),
        (ValueError, "width 8", lambda: engine.search(QUERY[:, :8])),
        (ValueError, "width 8", lambda: engine.put([1], [np.ones((2, 8))])),
        (ValueError, "widths", lambda: engine.put([1, 2], [good, np.ones((2, 8))])),
        (ValueError, "NaN", lambda: engine.search(QUERY * np.nan)),
        (ValueError, "NaN", lambda: engine.put([99, 1], [good, good * np.nan])),
        (ValueError, "65504", lambda: engine.put([1], [np.full((1, WIDTH), 1e9)])),
        (ValueError, "1024", lambda: engine.search(np.ones((1025, WIDTH)))),
        (ValueError, "only token vectors", lambda: engine.search(cls=np.ones(WIDTH))),
        (ValueError, "has a cls", lambda: engine.search(QUERY, cls=np.ones(4))),
        (ValueError, "has a cls", lambda: engine.rerank(QUERY, [1], cls=np.ones(4))),
        (ValueError, "cls of width 4", lambda: engine.put(1, good, cls=np.ones(4))),
        (ValueError, "no tokens", lambda: engine.search(QUERY[:0])),
        (ValueError, "no tokens", lambda: engine.search(QUERY, mask=[0] * len(QUERY))),
        (ValueError, "query 1 has no", lambda: engine.search_batch([QUERY, []])),
        (ValueError, "no tokens", lambda: engine.rerank(QUERY[:0], [1])),
        (ValueError, "ids and documents differ", lambda: engine.put([1, 2], [good])),
        (ValueError, "99.* (once|twice)", lambda: engine.put([99, 99], [good, good])),
        (ValueError, "negative", lambda: engine.put([-5], [good])),
        (ValueError, "top_k", lambda: engine.search(QUERY, 0)),
        (ValueError, "top_k", lambda: engine.search(QUERY, 2**64 + 1)),
        (ValueError, "weight", lambda: engine.search(QUERY, cls_weight=2)),
        (ValueError, "batch form", lambda: engine.search(np.ones((2, 3, WIDTH)))),
        (ValueError, "for each query", lambda: engine.rerank_batch([QUERY], [1])),
        (ValueError, "2 queries", lambda: engine.rerank_batch([QUERY] * 2, [[1]])),
        (ValueError, "within", lambda: engine.read(np.array([2**63], np.uint64))),
        (ValueError, "null", lambda: engine.read(["1\x002"])),
        (TypeError, "integers", lambda: engine.read([1.0])),
        (TypeError, "integers", lambda: engine.read(np.array([True]))),
        (TypeError, "encode it", lambda: engine.search("what is maxsim")),
        (TypeError, "uint8", lambda: engine.search(np.ones((2, WIDTH), np.uint8))),
        (TypeError, "topk", lambda: engine.search(QUERY, topk=3)),
    ]:
        with pytest.raises(error, match=cause):
            call()
    assert_same(engine.read(range(60)).documents(), documents)
    assert len(engine) == 60
    engine.close()
    with pytest.raises(gdsembed.ClosedError):
        engine.search(QUERY)


def test_hits_can_be_indexed(make, ids, documents):
    hits = make(ids, documents).rerank(QUERY, ids[:6], depth=4)
    pairs = list(hits)
    assert (hits[0], hits[-1], hits[np.int64(2)]) == (pairs[0], pairs[-1], pairs[2])
    assert list(map(type, hits[0])) == [type(ids[0]), float]
    assert list(hits[:3]) == pairs[:3] and hits[3:5].scored.tolist() == [True, False]
    with pytest.raises(IndexError):
        hits[6]


def test_hits_say_what_each_stage_scored(make, documents):
    engine = make(None, documents)
    hits = engine.search(QUERY, exact=True, metadata=True)
    assert (hits.by_centroids, hits.by_residuals, hits[:2].by_records) == (0, 0, 60)
    assert engine.search(QUERY, 3, shortlist=7).by_records == 7
    assert engine.rerank(QUERY, [1, 2]).by_records is None
    queries = [QUERY, documents[0]]
    alone = [engine.search(query, 3, recall=0.9).by_records for query in queries]
    assert [h.by_records for h in engine.search_batch(queries, 3, recall=0.9)] == alone
    for recall in (0, 0.5, 2):
        with pytest.raises(ValueError, match="recall"):
            engine.search(QUERY, recall=recall)
