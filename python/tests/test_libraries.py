"""The adapters, and what encoders return, with the real libraries and a real model."""

import runpy
from pathlib import Path

import gdsembed
import numpy as np
import pytest
from conftest import assert_same, maxsim, need, random_documents

MODEL = "colbert-ir/colbertv2.0"
TEXTS = {
    "paris": "Paris is the capital of France, and lies on the Seine.",
    "bees": "Bees make honey.",
    "ssd": "A solid-state drive keeps data in flash memory.",
}
QUESTIONS = ["what is the capital of france", "which insect makes honey"]


def halves(matrices):
    return [np.asarray(matrix, np.float16) for matrix in matrices]


@pytest.fixture(scope="module")
def pylate_model():
    need("pylate")
    from pylate import models

    return models.ColBERT(MODEL, device="cpu")


def test_langchain_with_a_pylate_encoder(tmp_path, pylate_model):
    need("langchain_core")
    from gdsembed.langchain import VectorStore

    texts = [*TEXTS.values(), ""]
    store = VectorStore.from_texts(texts, pylate_model, store=tmp_path / "s")
    query = pylate_model.encode(QUESTIONS[1], is_query=True)
    documents = pylate_model.encode(texts, is_query=False)
    want = {t: maxsim(query, d) for t, d in zip(texts, documents, strict=True)}
    found = store.similarity_search_with_score(QUESTIONS[1])
    assert {d.page_content: s for d, s in found} == pytest.approx(want, abs=0.01)
    store.close()


def test_a_pylate_program_moves_with_one_line(tmp_path, pylate_model):
    from gdsembed.pylate import Index
    from pylate import rank, retrieve

    documents = pylate_model.encode(list(TEXTS.values()), is_query=False)
    queries = pylate_model.encode(QUESTIONS, is_query=True)
    index = Index(
        index_folder=tmp_path / "indexes",
        index_name="index",
        override=True,
        n_ivf_probe=4,
    )
    index.add_documents(
        documents_ids=list(TEXTS)[:2], documents_embeddings=documents[:2]
    )
    index.add_documents(
        documents_ids="ssd", documents_embeddings=documents[2:], batch_size=8
    )
    retriever = retrieve.ColBERT(index=Index(tmp_path / "indexes", "index"))
    for query, got in zip(queries, retriever.retrieve(queries, k=3), strict=True):
        # One at a time, since PyLate's own padding raises negative similarities to 0.
        pairs = zip(TEXTS, documents, strict=True)
        want = [rank.rerank([[id]], [query], [[tokens]])[0][0] for id, tokens in pairs]
        want.sort(key=lambda hit: -hit["score"])
        assert got == [w | {"score": pytest.approx(w["score"], abs=0.01)} for w in want]

    def found(queries, **options):
        hits = retrieve.ColBERT(index).retrieve(queries, k=1, **options)
        return [hit["id"] for each in hits for hit in each]

    assert found(queries[1]) == ["bees"]
    assert found(queries, subset=["ssd", "gone"]) == ["ssd", "ssd"]
    assert found(queries, subset=[["bees"], []]) == ["bees"]
    index.remove_documents(["paris", "gone"]).update_documents(["ssd"], documents[:1])
    assert found(queries) == ["ssd", "bees"]
    assert_same(index.get_documents_embeddings([["bees"]])[0], halves(documents[1:2]))
    assert Index(tmp_path / "indexes", "index", override=True).engine is None
    (tmp_path / "other/colbert/mine").mkdir(parents=True)
    with pytest.raises(gdsembed.NotStoreError):
        Index(tmp_path / "other", override=True)


@pytest.mark.parametrize("ids", [np.arange(4), np.array(list("abcd"))], ids=str)
def test_a_pylate_index_takes_what_plaid_takes(tmp_path, ids):
    need("pylate")
    from gdsembed.pylate import Index

    documents = [np.full((1, 2), value, np.float32) for value in range(5)]
    index = Index(tmp_path, use_fast=False, ncells=2, ndocs=64, nranks=1)
    index.add_documents([], []).add_documents(ids[[0, 1, 0]], documents[:3])
    index.add_documents(list(ids[[2, 3, 3]]), documents[2:])
    index.remove_documents(ids[2:3])
    query, (a, b, _, d) = np.array([[1.0, 0]]), ids.tolist()

    def found(queries, subset):
        return [
            [tuple(hit.values()) for hit in hits] for hits in index(queries, 9, subset)
        ]

    assert found(query, None) == [[(d, 4), (a, 2), (b, 1)]]
    assert found(query, ids[:2]) == found(query, iter(ids[:2])) == [[(a, 2), (b, 1)]]
    assert found([query] * 2, ids.reshape(2, 2)) == [[(a, 2), (b, 1)], [(d, 4)]]
    assert_same(index.get_documents_embeddings(ids[None, :2])[0], documents[2:0:-1])


def test_override_removes_only_the_store(tmp_path):
    need("pylate")
    from gdsembed.pylate import Index

    tokens = np.ones((1, 2))
    Index(tmp_path).add_documents(["old"], [tokens])
    mine = [tmp_path / "colbert" / name for name in ("texts.json", "notes/a.data")]
    for file in mine:
        file.parent.mkdir(exist_ok=True)
        file.touch()
    for id in ("new", "newer"):
        assert Index(tmp_path, override=True).engine is None
        opened_while_empty = Index(tmp_path)
        Index(tmp_path).add_documents([id], [tokens])
        assert opened_while_empty(tokens) == [[{"id": id, "score": 2}]]
        assert all(file.exists() for file in mine)


@pytest.mark.parametrize(
    "options", [{"convert_to_tensor": True}, {"padding": True}, {"output_value": None}]
)
def test_pylates_outputs(tmp_path, pylate_model, options):
    texts = list(TEXTS.values())
    output = pylate_model.encode(texts, is_query=False, **options)
    with gdsembed.create(tmp_path / "s", list(TEXTS), output) as engine:
        want = halves(pylate_model.encode(texts, is_query=False))
        assert_same(engine.read(list(TEXTS)).documents(), want)


@pytest.mark.parametrize(
    "options", [{}, {"convert_to_numpy": True}, {"output_value": None}]
)
def test_sentence_transformers_outputs(tmp_path, encoder_class, options):
    model, texts = encoder_class(MODEL, device="cpu"), list(TEXTS.values())
    want = model.similarity(model.encode_query(QUESTIONS), model.encode_document(texts))
    with gdsembed.create(
        tmp_path / "s", None, model.encode_document(texts, **options)
    ) as engine:
        found = engine.search_batch(model.encode_query(QUESTIONS, **options))
    for hits, scores in zip(found, want.numpy(), strict=True):
        np.testing.assert_allclose(hits.scores, scores[hits.ids], atol=0.01)


def test_colpalis_left_padded_output(tmp_path):
    transformers, torch = need("transformers"), need("torch")
    small = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    backbone = transformers.PaliGemmaConfig(
        text_config={
            "model_type": "gemma",
            "vocab_size": 50,
            "num_key_value_heads": 1,
            **small,
        },
        vision_config={"model_type": "siglip_vision_model", **small},
    )
    config = transformers.ColPaliConfig(vlm_config=backbone)  # with random weights
    model = transformers.ColPaliForRetrieval(config).to(torch.bfloat16).eval()
    mask = torch.tensor([[0, 0, 1, 1], [1, 1, 1, 1]])
    output = model(input_ids=torch.randint(1, 50, (2, 4)), attention_mask=mask)
    want = output.embeddings.detach().half()
    for name, given in {"output": output, "tensor": output.embeddings}.items():
        with gdsembed.create(tmp_path / name, None, given) as engine:
            assert_same(engine.read([0, 1]).documents(), [want[0, 2:], want[1]])


def test_pyterrier_pipelines(tmp_path, documents):
    pt, pd = need("pyterrier"), need("pandas")
    from gdsembed.pyterrier import Indexer, Reranker, Retriever

    queries = random_documents(2, seed=3)
    encode_documents = pt.apply.doc_embs(lambda row: documents[int(row["text"])])
    encode_queries = pt.apply.query_embs(lambda row: queries[int(row["query"])])
    corpus = ({"docno": f"d{i}", "text": str(i)} for i in range(len(documents)))
    engine = (encode_documents >> Indexer(tmp_path / "s")).index(corpus)
    topics = pd.DataFrame({"qid": ["a", "b"], "query": ["0", "1"]})
    scores = np.array([[maxsim(q, d) for d in documents] for q in queries])
    best = np.argsort(-scores)[:, :5]

    results = (encode_queries >> Retriever(tmp_path / "s") % 5).compile()(topics)
    assert results["docno"].tolist() == [f"d{i}" for i in best.ravel()]
    assert results["rank"].tolist() == [0, 1, 2, 3, 4] * 2
    shuffled = results.sample(frac=1, random_state=1).assign(score=0.0, note="kept")
    reranked = Reranker(engine)(shuffled)
    pd.testing.assert_frame_equal(reranked[results.columns], results)
    assert set(reranked["note"]) == {"kept"}
    assert Retriever(engine)(results[["qid", "query_embs"]][:0]).empty
    assert Reranker(engine)(results[:0]).empty

    qrels = pd.DataFrame(
        {"qid": ["a", "b"], "docno": [f"d{i}" for i in best[:, 0]], "label": 1}
    )
    table = pt.Experiment(
        [encode_queries >> Retriever(engine)], topics, qrels, ["recip_rank"]
    )
    assert table["recip_rank"].tolist() == [1]


def test_the_document_search_example(tmp_path, pylate_model, monkeypatch, capsys):
    example = Path(__file__).parents[2] / "examples/documents/search.py"
    assert len(example.read_text().splitlines()) < 60
    encoded, encode = [], pylate_model.encode

    def note_passages(texts, is_query):
        encoded.extend([] if is_query else texts)
        return encode(texts, is_query=is_query)

    monkeypatch.setattr(pylate_model, "encode", note_passages)
    monkeypatch.setattr("pylate.models.ColBERT", lambda _: pylate_model)

    def search(group, files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        encoded.clear()
        monkeypatch.setattr("sys.argv", ["", str(tmp_path), group, QUESTIONS[1]])
        runpy.run_path(str(example))["engine"].close()
        return [line.split(" ", 1)[1] for line in capsys.readouterr().out.splitlines()]

    bees = "Wasps sting.\n\nIn summer, bees make honey.\n\nHoney is sweet."
    found = search("farm", {"farm/bees.txt": bees, "everyone/a.txt": TEXTS["paris"]})
    assert len(found) == 2 and found[1] == f"everyone/a.txt: {TEXTS['paris']}"
    assert found[0].startswith("farm/bees.txt: In summer, ") and "[honey]." in found[0]
    assert search("office", {}) == found[1:] and not encoded

    (tmp_path / "everyone/a.txt").unlink()
    changed = search("farm", {"farm/bees.txt": TEXTS["ssd"], "farm/empty.txt": ""})
    assert changed == [f"farm/bees.txt: {TEXTS['ssd']}"] and encoded == [TEXTS["ssd"]]
