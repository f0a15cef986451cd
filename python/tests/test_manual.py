"""The Python examples of the manual, run from the pages themselves."""

import re
from pathlib import Path

import gdsembed
import numpy as np
import pytest
from conftest import maxsim, need, random_documents

ROOT = Path(__file__).parents[2]
QUERY = random_documents(1, seed=5)[0]
# The headings under which each page has examples. Each has a test below.
EXAMPLES = {
    "README.md": {"gdsembed"},
    "docs/python.md": {"Python", "Ids", "Metadata", "PyLate and PyTerrier"},
    "docs/migrating.md": {"From PyLate", "From LanceDB"},
}


def examples(page):
    """Return the page's blocks of Python, by the heading above them."""
    found, heading = {}, None
    parts = r"^```(\w*)\n(.*?)^```|^#+ ([^\n]+)"
    text = (ROOT / page).read_text()
    for language, code, title in re.findall(parts, text, re.DOTALL | re.MULTILINE):
        heading = title or heading
        if language == "python":
            found.setdefault(heading, []).append(code)
    return found


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Run a block in an empty folder, and return its variables."""
    monkeypatch.chdir(tmp_path)

    def execute_block(code, **variables):
        variables |= {"gdsembed": gdsembed, "query": QUERY}
        exec(code, variables)  # noqa: S102
        return variables

    return execute_block


def best(documents, count):
    return np.argsort([-maxsim(QUERY, d) for d in documents])[:count].tolist()


@pytest.mark.parametrize("page", EXAMPLES)
def test_every_example_has_a_test(page):
    assert set(examples(page)) == EXAMPLES[page]


def test_the_readme(execute, capsys, encoder_class):
    [code] = examples("README.md")["gdsembed"]
    execute(code)
    assert capsys.readouterr().out.startswith("bees ")


def test_the_tour_of_calls(execute, documents):
    [code] = examples("docs/python.md")["Python"]
    after = execute(code, ids=range(60), documents=documents, candidates=range(30))
    assert after["hits"].ids.tolist() == best(documents[:30], 10)
    assert after["batch"].lengths.tolist() == list(map(len, documents))
    with gdsembed.open("store") as engine:
        assert len(engine) == 0


def test_documents_with_their_own_ids(execute, documents):
    [code] = examples("docs/python.md")["Ids"]
    with execute(code, documents=documents)["engine"] as engine:
        names = ["paris", "bees", "ssd"]
        assert engine.search(QUERY).ids == [names[i] for i in best(documents[:3], 3)]


def test_metadata(execute, documents):
    [code] = examples("docs/python.md")["Metadata"]
    texts = [f"text {i}" for i in range(60)]
    after = execute(code, ids=range(60), documents=documents, texts=texts)
    assert after["shown"] == [texts[i] for i in best(documents[:2], 2)]
    assert after["best"].ids.tolist() == best(documents, 2)
    with after["engine"] as engine:
        assert len(engine) == 10


def test_pyterrier(execute, documents):
    pt, pd = need("pyterrier"), need("pandas")
    [code] = examples("docs/python.md")["PyLate and PyTerrier"]
    first_stage = pd.DataFrame({"qid": "q", "docno": list("01234"), "score": 1.0})
    after = execute(
        code,
        corpus=({"docno": str(i)} for i in range(60)),
        encode_documents=pt.apply.doc_embs(lambda row: documents[int(row["docno"])]),
        encode_queries=pt.apply.query_embs(lambda _: QUERY),
        bm25=pt.Transformer.from_df(first_stage),
    )
    topics = pd.DataFrame({"qid": ["q"], "query": ["any"]})
    for pipeline, among in (("search", documents), ("rerank", documents[:5])):
        found = after[pipeline](topics)["docno"]
        assert list(map(int, found)) == best(among, 100)


def test_moving_from_pylate(execute):
    need("pylate")
    from pylate import indexes

    documents = np.eye(128, dtype=np.float32)[:80].reshape(20, 4, 128)
    plaid = indexes.PLAID("indexes", "colbert", device="cpu", show_progress=False)
    plaid.add_documents([f"d{i}" for i in range(20)], list(documents))
    opening, importing = examples("docs/migrating.md")["From PyLate"]
    execute(importing)
    assert execute(opening)["index"](documents[7], k=1)[0][0]["id"] == "d7"


def test_moving_from_lancedb(execute, documents):
    lancedb, pa = need("lancedb"), need("pyarrow")
    matrices = pa.list_(pa.list_(pa.float32(), documents[0].shape[1]))
    vectors = pa.array([document.tolist() for document in documents], matrices)
    table = pa.table({"id": range(60), "vectors": vectors, "n": range(60)})
    lancedb.connect("db").create_table("documents", table)
    [code] = examples("docs/migrating.md")["From LanceDB"]
    hits = execute(code, lancedb=lancedb)["hits"]
    assert (
        hits.ids.tolist() == [row["n"] for row in hits.metadata] == best(documents, 10)
    )
