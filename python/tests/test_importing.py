"""Other engines' indexes, tables and PyTorch files, as their own libraries write them."""

import json
import pickle
import shutil
from pathlib import Path

import gdsembed
import numpy as np
import pytest
from conftest import WIDTH, assert_same, need, random_documents

PLAID = Path(__file__).parents[2] / "index/importer/testdata/plaid"
IDS = ["a", "b", "c"]
THREE = random_documents(3)


class Trap:
    """Loading its pickle makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def assert_the_three(engine, ids=IDS):
    with engine:
        assert len(engine) == 3
        assert_same(engine.read(ids).documents(), THREE)


@pytest.mark.parametrize("bits", ["2bit", "4bit"])
def test_scores_agree_with_fastplaids(tmp_path, bits):
    answers = json.loads((PLAID / bits / "answers.json").read_text())
    with gdsembed.import_plaid(tmp_path / "s", PLAID / bits) as engine:
        assert len(engine) == 59
        for answer in answers:
            want = {int(id): score for id, score in answer["scores"].items()}
            got = dict(engine.rerank(np.array(answer["query"]), list(want)))
            assert got == pytest.approx(want, abs=0.003)


def test_a_plaid_index_takes_ids(tmp_path):
    ids = [f"d{i}" for i in range(59)]
    with gdsembed.import_plaid(tmp_path / "s", PLAID / "2bit", ids) as engine:
        assert engine.search(engine.read(["d7"]).documents()[0]).ids[0] == "d7"
    with pytest.raises(ValueError, match="58 ids do not fit the 59 documents"):
        gdsembed.import_plaid(tmp_path / "t", PLAID / "2bit", ids[1:])
    with pytest.raises(ValueError, match="is no index of"):
        gdsembed.import_plaid(tmp_path / "t", tmp_path)


def test_pylates_pickle_of_ids_runs_no_code(tmp_path):
    shutil.copytree(PLAID / "2bit", tmp_path / "index/fast_plaid_index")
    trap = pickle.dumps({0: Trap(tmp_path / "ran")})
    (tmp_path / "index/plaid_ids_to_documents_ids.pkl").write_bytes(trap)
    with pytest.raises(ValueError, match="which is not run"):
        gdsembed.import_plaid(tmp_path / "s", tmp_path / "index")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("fast", [True, False], ids=["FastPlaid", "ColBERT"])
def test_scores_agree_with_pylates(tmp_path, fast):
    indexes = need("pylate.indexes")
    random = np.random.default_rng(0)
    words = random.normal(size=(40, 128))

    def matrix(tokens):
        rows = random.choice(words, tokens) + random.normal(0, 0.3, (tokens, 128))
        return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)

    documents = {f"d{i}": matrix(10 + i % 9) for i in range(120)}
    ids, matrices = list(documents), list(documents.values())
    index = indexes.PLAID(str(tmp_path), "index", override=True, use_fast=fast)
    index.add_documents(ids[:100], matrices[:100])
    index.add_documents(ids[100:], matrices[100:])
    index.remove_documents(["d3", "d50"])
    queries = [documents[id][:8] for id in ("d2", "d4", "d60", "d110")]
    answers = index(queries, k=5)

    with gdsembed.import_plaid(tmp_path / "s", tmp_path / "index") as engine:
        assert len(engine) == 118
        for query, answer in zip(queries, answers, strict=True):
            want = {hit["id"]: hit["score"] for hit in answer}
            assert len(want) == 5
            assert dict(engine.rerank(query, list(want))) == pytest.approx(
                want, abs=0.01
            )
        with pytest.raises(KeyError):
            engine.read(["d50"])


@pytest.mark.parametrize("layout", ["list", "dictionary", "padded", "with a mask"])
def test_torch_files(tmp_path, layout):
    torch = need("torch")
    tensors = [torch.from_numpy(tokens) for tokens in THREE]
    padded = torch.nn.utils.rnn.pad_sequence(tensors, True, padding_side="left")
    mask = padded.any(dim=2)
    saved = {
        "list": tensors,
        "dictionary": dict(zip(IDS, tensors, strict=True)),
        "padded": padded,
        "with a mask": {
            "embeddings": padded + ~mask[..., None],
            "attention_mask": mask,
        },
    }[layout]
    torch.save(saved, tmp_path / "x.pt")
    ids = None if layout == "dictionary" else IDS
    assert_the_three(gdsembed.import_torch(tmp_path / "s", tmp_path / "x.pt", ids))


def test_a_torch_file_runs_no_code(tmp_path):
    need("torch").save([Trap(tmp_path / "ran")], tmp_path / "x.pt")
    with pytest.raises(ValueError, match="holds more than tensors"):
        gdsembed.import_torch(tmp_path / "s", tmp_path / "x.pt")
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def table():
    pa = need("pyarrow")
    matrices = pa.list_(pa.list_(pa.float32(), WIDTH))
    vectors = pa.array([tokens.tolist() for tokens in THREE], matrices)
    return pa.table({"id": IDS, "vectors": vectors, "title": ["x", "y", "z"]})


@pytest.mark.parametrize(
    "library", ["pyarrow", "pandas", "polars", "duckdb", "lance", "lancedb"]
)
def test_tables(tmp_path, table, library):
    module = need(library)
    source = {
        "pyarrow": lambda: table.to_reader(max_chunksize=2),
        "pandas": table.to_pandas,
        "polars": lambda: module.from_arrow(table),
        "duckdb": lambda: module.from_arrow(table),
        "lance": lambda: module.write_dataset(table, tmp_path / "lance"),
        "lancedb": lambda: module.connect(tmp_path / "db").create_table("t", table),
    }[library]()
    assert_the_three(gdsembed.import_arrow(tmp_path / "s", source))


def test_all_of_a_lancedb_table_is_read_but_its_deleted_rows(tmp_path, table):
    many = table.take([0, 1, 2] * 700).set_column(0, "id", [range(2100)])
    source = need("lancedb").connect(tmp_path / "db").create_table("t", many)
    source.delete("id < 3")
    with gdsembed.import_arrow(tmp_path / "s", source) as engine:
        assert len(engine) == 2097
        assert_same(engine.read([2097, 2098, 2099]).documents(), THREE)


def test_a_tables_columns_are_chosen_or_named(tmp_path, table):
    def attempt(source, **options):
        return gdsembed.import_arrow(tmp_path / "s", source, **options)

    both = table.append_column("other", table["vectors"])
    with pytest.raises(ValueError, match=r"bow_column.*'vectors', 'other'"):
        attempt(both)
    with pytest.raises(ValueError, match=r"id_column.*'title'"):
        attempt(table.drop_columns("id"))
    with pytest.raises(ValueError, match="row 1: found a null"):
        attempt(table.set_column(0, "id", [["a", None, "c"]]))
    both = both.append_column("cls", [[[1.0], [2.0], [3.0]]])
    engine = attempt(both, id_column=None, bow_column="other")
    assert engine.read([2]).cls.numpy().tolist() == [[3]]
    assert_the_three(engine, [0, 1, 2])
