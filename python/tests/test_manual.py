"""The Python examples of the manual, run from the pages themselves."""

import json
import os
import re
import shutil
import subprocess
import sys
import urllib.request
from functools import partial
from pathlib import Path

import gdsembed
import numpy as np
import pytest
from conftest import installed, maxsim, need, random_documents

ROOT = Path(__file__).parents[2]
QUERY = random_documents(1, seed=5)[0]
# The headings under which each page has examples. Each has a test below.
EXAMPLES = {
    "README.md": {"gdsembed"},
    "docs/python.md": {"Python", "Ids", "Metadata", "PyLate and PyTerrier"},
    "docs/frameworks.md": {
        "LangChain and LlamaIndex",
        "LangChain",
        "LlamaIndex",
        "Re-rank another retriever's results",
        "Give each customer a collection on a server",
    },
    "docs/collections.md": {"Collections", "Tenants in a cluster"},
    "docs/migrating.md": {"From PyLate", "From LanceDB"},
    "docs/guides/files.md": {
        "Add the files",
        "Search",
        "Show only what a user may read",
        "Keep the store up to date",
    },
    "docs/guides/colpali.md": {"Store the pages", "Search", "See where a page matched"},
    "docs/guides/serving.md": {"Search from Python"},
    "docs/guides/fastplaid.md": {
        "If you still have the embeddings",
        "If you have only the index",
        "Change your calls",
        "Check the result",
    },
}


def examples(page, wanted="python"):
    """Return the page's blocks in one language, by the heading above them."""
    found, heading = {}, None
    parts = r"^```(\w*)\n(.*?)^```|^#+ ([^\n]+)"
    text = (ROOT / page).read_text()
    for language, code, title in re.findall(parts, text, re.DOTALL | re.MULTILINE):
        heading = title or heading
        if language == wanted:
            found.setdefault(heading, []).append(code)
    return found


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Run a block in an empty folder, and return its variables."""
    monkeypatch.chdir(tmp_path)

    def execute_block(code, **variables):
        variables = {"gdsembed": gdsembed, "query": QUERY} | variables
        exec(code, variables)  # noqa: S102
        return variables

    return execute_block


def best(documents, count):
    return np.argsort([-maxsim(QUERY, d) for d in documents])[:count].tolist()


def test_every_example_has_a_test():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    found = {str(page.relative_to(ROOT)): set(examples(page)) for page in pages}
    assert {page: headings for page, headings in found.items() if headings} == EXAMPLES


def test_the_readme(execute, capsys, encoder_class):
    [code] = examples("README.md")["gdsembed"]
    execute(code)
    bees, owls = capsys.readouterr().out.splitlines()
    assert bees.startswith("bees ") and bees.endswith(" Bees make honey from nectar.")
    assert owls.startswith("owls ")


def test_the_guide_to_files(execute, encoder_class):
    leave, prices = Path("notes/everyone/leave.txt"), Path("notes/sales/prices.txt")
    for path, text in {
        leave: "The office opens at nine.\n\nYou get 25 days of holiday.",
        prices: "A licence costs 90 euros.",
        Path("notes/board/plans.txt"): "Directors get 40 days of holiday.",
        Path("notes/board/empty.txt"): "",
    }.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    [add], [search], [restrict], [update] = examples("docs/guides/files.md").values()
    after = execute(add + search)
    texts = [passage["text"] for passage in after["hits"].metadata]
    assert len(texts) == 3 and "days of holiday" in texts[0]
    readable = execute(restrict, **after)["hits"].metadata
    assert sorted(p["file"] for p in readable) == [str(leave), str(leave), str(prices)]
    leave.write_text("You get 30 days of holiday.")
    with execute(update, **after)["engine"] as engine:
        assert sorted(engine.ids()) == ["notes/board/plans.txt#0", f"{leave}#0"]
        assert engine.metadata(f"{leave}#0")[0]["text"] == leave.read_text()


def test_the_guide_to_colpali(execute, encoder_class, monkeypatch):
    """The model has 3 billion weights, so a stand-in gives vectors of its shape."""
    images, torch = need("PIL.Image"), need("torch")
    pages = torch.randn(10, 1030, 128, generator=torch.Generator().manual_seed(1))
    pages = torch.nn.functional.normalize(pages, dim=2).bfloat16()

    class StandIn:
        def __init__(self, name):
            pass

        def encode_document(self, given):
            return [pages[image.width - 1] for image in given]

        def encode_query(self, text):
            return pages[7, 100:120]

    monkeypatch.setattr("sentence_transformers.MultiVectorEncoder", StandIn)
    for number in range(10):
        Path(f"pages/{number // 3}").mkdir(parents=True, exist_ok=True)
        images.new("L", (number + 1, 1)).save(f"pages/{number // 3}/{number}.png")
    blocks = examples("docs/guides/colpali.md").values()
    after = execute("".join(code for [code] in blocks))
    after["engine"].close()
    assert after["best_page"] == "pages/2/7.png"
    assert len({page.split("/")[1] for page in after["hits"].ids}) == 3
    assert after["match"].tokens.tolist() == list(range(100, 120))


def test_the_guide_to_serving(execute, serve):
    page, url = "docs/guides/serving.md", serve("store", "--create")
    for heading in ("Add documents", "Search with curl"):
        [command] = examples(page, "sh")[heading]
        route, body = re.search(r"8080(\S+) -d '(.*)'", command, re.DOTALL).groups()
        with urllib.request.urlopen(url + route, body.encode()) as response:
            answer = json.load(response)
    text = {"text": "Bees make honey."}
    assert answer["hits"] == [{"doc": "bees", "score": 1, "metadata": text}]
    [code] = examples(page)["Search from Python"]
    after = execute(code.replace("http://127.0.0.1:8080", url))
    after["engine"].close()
    assert after["hits"].ids == ["bees"]


def test_the_guide_from_fastplaid(execute, documents):
    [create], [load], [search], [check] = examples("docs/guides/fastplaid.md").values()
    rows = [{"year": 2025 - number} for number in range(60)]
    after = execute(
        create + search + check, documents=documents, rows=rows, queries=[QUERY]
    )
    after["engine"].close()
    assert after["results"][0].ids.tolist() == best(documents[:6], 10)
    assert after["report"]["recall"] == 1
    shutil.copytree(ROOT / "index/importer/testdata/plaid/2bit", "index")
    with execute(load)["engine"] as engine:
        assert engine.search(engine.read([1]).documents()[0]).ids[0] == 1


def test_encoding_a_corpus(tmp_path):
    need("ir_measures"), need("transformers")
    [script] = examples("docs/importing.md", "sh")["Encode a corpus"]
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "docs.tsv").write_text("a\tOwls hunt at night.\nb\tBees make honey.\n")
    (tmp_path / "queries.tsv").write_text("q\twhich insect makes honey\n")
    (tmp_path / "qrels.txt").write_text("q 0 b 1\n")
    programs = f'python() {{ "{sys.executable}" "$@"; }}; pip() {{ :; }}\n'
    path = f"{Path(installed('gdsbench')).parent}{os.pathsep}{os.environ['PATH']}"
    printed = subprocess.check_output(
        ["bash", "-ec", programs + script],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        text=True,
    )
    assert re.search(r"^run +nDCG@10 1\.0000$", printed, re.MULTILINE)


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


@pytest.fixture(scope="module")
def colbert(encoder_class):
    [code] = examples("docs/frameworks.md")["LangChain and LlamaIndex"]
    exec(code, variables := {})  # noqa: S102
    return variables["encoder"]


def test_langchain(execute, colbert):
    need("langchain_core")
    blocks = examples("docs/frameworks.md")
    [code] = blocks["LangChain"]
    after = execute(code, encoder=colbert)
    assert [d.id for d in after["documents"] + after["recent"]] == [
        "bees",
        "bears",
        "bears",
    ]
    after = execute(blocks["Re-rank another retriever's results"][0], **after)
    assert after["best"].id == "bears" and 0.5 < after["score"] < 1
    after["store"].close()


def test_llama_index(execute, colbert):
    need("llama_index.core")
    blocks = examples("docs/frameworks.md")
    [code] = blocks["LlamaIndex"]
    after = execute(code, encoder=colbert)
    bees, bears = "Bees make honey.", "Bears eat honey."
    assert [n.text for n in after["nodes"] + after["recent"]] == [bees, bears, bears]
    after = execute(blocks["Re-rank another retriever's results"][1], **after)
    assert after["best"].text == bears
    after["store"].close()


def test_two_customers_on_one_server(execute, colbert, serve, capsys):
    need("langchain_core")
    page = (ROOT / "docs/frameworks.md").read_text()
    script, line = re.search(r"(?s)```sh\n(echo .*?)gdsserve (.*?)\n", page).groups()
    flags = "--device=cpu", *line.split()
    secrets = {"ACME_TOKEN": "first", "GLOBEX_TOKEN": "second"}
    subprocess.run(["sh", "-ec", script], env=os.environ | secrets, check=True)
    adding, asking = examples("docs/frameworks.md")[
        "Give each customer a collection on a server"
    ]
    given = {"encoder": colbert, "acme_token": "first", "globex_token": "second"}
    after = execute(adding, url=serve(*flags), **given)
    serve.servers[0].terminate()
    serve.servers[0].wait()

    after = execute(asking, **after | {"url": serve(*flags)})
    assert capsys.readouterr().out == "Staff get 25 days of leave.\n"
    found = after["acme"].similarity_search(
        "managers' leave", filter={"groups": "staff"}
    )
    assert [d.page_content.split()[0] for d in found] == ["Staff", "Lunch"]

    open_store = partial(after["VectorStore"], after["url"], colbert)
    for collection, token in (("globex", "first"), ("acme", "second")):
        for create in (False, True):
            with pytest.raises(gdsembed.AccessError):
                open_store(collection=collection, token=token, create=create)
        with pytest.raises(gdsembed.AccessError):
            gdsembed.Collections(after["url"], token=token).delete(collection)
    found = open_store(collection="globex", token="second").similarity_search("leave")
    assert [d.page_content for d in found] == ["Everyone gets 20 days of leave."]


def test_collections(execute, serve, tmp_path, documents):
    found, url = examples("docs/collections.md"), serve(f"--root={tmp_path / 'root'}")
    after = execute(
        found["Collections"][0], url=url, ids=range(60), documents=documents
    )
    assert (after["hits"].ids.tolist(), after["names"]) == (
        best(documents, 10),
        ["tickets"],
    )

    engine = gdsembed.connect(url, collection="tickets")
    after = execute(
        found["Tenants in a cluster"][0], engine=engine, documents=documents
    )
    assert (after["hits"].ids, len(engine)) == (["acme/1"], 1)
