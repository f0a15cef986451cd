"""Other engines' indexes, tables and PyTorch files, as their own libraries write them."""

import json
import pickle
import shutil
from pathlib import Path

import gdsembed
import numpy as np
import pytest
from conftest import LONG, WIDTH, assert_same, need, random_documents

PLAID = Path(__file__).parents[2] / "index/importer/testdata/plaid"
IDS = ["a", "b", "c"]
THREE = random_documents(3)
SAVED = PLAID.parent / "saved"
slow_import = pytest.mark.skipif(not LONG, reason="its library takes seconds to load")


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


def test_a_pylate_index_with_numpy_ids_and_an_id_added_twice(tmp_path):
    shutil.copytree(PLAID / "2bit", tmp_path / "index/fast_plaid_index")
    with gdsembed.import_plaid(tmp_path / "all", PLAID / "2bit") as engine:
        want = engine.read([58, 4]).documents()
    numbers = np.array([*range(100, 158), 103])
    for ids in numbers, numbers.astype(str):
        file = tmp_path / "index/plaid_ids_to_documents_ids.pkl"
        file.write_bytes(pickle.dumps(dict(enumerate(ids))))
        with gdsembed.import_plaid(tmp_path / ids.dtype.kind, file.parent) as engine:
            assert len(engine) == 58
            assert_same(engine.read(ids[3:5]).documents(), want)


def test_a_plaid_index_with_an_emptied_chunk(tmp_path):
    index = shutil.copytree(PLAID / "2bit", tmp_path / "index")
    (index / "doclens.1.json").write_text("[]")
    (index / "metadata.json").write_text('{"num_chunks": 2}')
    np.save(index / "1.codes.npy", np.empty(0, int))
    with gdsembed.import_plaid(tmp_path / "s", index) as engine:
        assert len(engine) == 59


@slow_import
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


@pytest.mark.parametrize(
    "layout", ["ids", "records", "urls", "mask", "lengths", "packed", "punctuation"]
)
def test_what_a_torch_file_has_beside_the_vectors(tmp_path, layout):
    torch = need("torch")
    tensors = [torch.from_numpy(tokens) for tokens in THREE]
    junk = torch.nn.utils.rnn.pad_sequence(tensors, True, 9)
    gaps = torch.nn.utils.rnn.pad_sequence(
        [torch.cat([t[:1], t[:1] * 0, t[1:]]) for t in tensors], True
    )
    lengths = [len(tokens) for tokens in THREE]
    saved = {
        "ids": {"embeddings": tensors, "ids": IDS},
        "records": [
            {"url": id, "text": "x", "embeddings": t}
            for id, t in zip(IDS, tensors, strict=True)
        ],
        "urls": {"embeddings": tensors, "urls": IDS, "model": "m"},
        "mask": {"embeddings": junk, "ids": IDS, "mask": junk[..., 0] != 9},
        "lengths": {"embeddings": junk, "ids": IDS, "lengths": lengths},
        "packed": {"embeddings": torch.cat(tensors), "ids": IDS, "doclens": lengths},
        "punctuation": {"embeddings": gaps, "ids": IDS, "lengths": lengths},
    }[layout]
    torch.save(saved, tmp_path / "x.pt")
    assert_the_three(gdsembed.import_torch(tmp_path / "s", tmp_path / "x.pt"))


@pytest.mark.parametrize(("key", "option"), [("padding_mask", "mask"), ("idx", "ids")])
def test_an_unclear_torch_file_is_refused(tmp_path, key, option):
    torch = need("torch")
    torch.save({"embeddings": torch.ones(2, 1, 1), key: [1, 0]}, tmp_path / "x.pt")
    with pytest.raises(ValueError, match=f"{key}.*`{option}`"):
        gdsembed.import_torch(tmp_path / "s", tmp_path / "x.pt")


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
    "library",
    [
        "pyarrow",
        "pandas",
        *(
            pytest.param(name, marks=slow_import)
            for name in ("polars", "duckdb", "lance", "lancedb")
        ),
    ],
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


@slow_import
def test_a_hugging_face_dataset_is_read_as_it_was_selected(tmp_path, table):
    datasets = need("datasets")
    padded = [np.pad(t, ((0, 9 - len(t)), (0, 0))) for t in [*THREE, THREE[0]]]
    features = {
        "id": datasets.Value("string"),
        "x": datasets.Array2D((9, WIDTH), "float32"),
    }
    four = datasets.Dataset.from_dict(
        {"id": [*IDS, "d"], "x": padded}, datasets.Features(features)
    )
    three = four.select([2, 0, 1]).with_format("numpy")
    sources = three, datasets.DatasetDict(train=three), three.to_iterable_dataset()
    for i, source in enumerate(sources):
        assert_the_three(gdsembed.import_arrow(tmp_path / str(i), source))


def test_a_frame_with_matrices_in_its_cells_and_ids_in_its_index(tmp_path):
    pd, _ = need("pandas"), need("pyarrow")
    frame = pd.DataFrame({"x": THREE, "url": IDS}, pd.RangeIndex(5, 8, name="page"))
    assert_the_three(gdsembed.import_arrow(tmp_path / "s", frame), [5, 6, 7])


UUIDS = [f"00000000-0000-0000-0000-00000000000{i}" for i in (1, 2)]


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        *(
            (name, ["a", "b"])
            for name in (
                "zero-padded",
                "batch-of-one",
                "tensor-of-one",
                "named-index",
                "url",
                "mask",
            )
        ),
        ("polars-uuid", UUIDS),
        ("fixed-uuid", UUIDS),
    ],
)
def test_tables_are_read_as_gdsbench_reads_them(tmp_path, name, ids):
    table = need("pyarrow.parquet").ParquetFile(SAVED / f"{name}.parquet").read()
    options = {"bow_column": "bow"} if name == "mask" else {}
    with gdsembed.import_arrow(tmp_path / "s", table, **options) as engine:
        assert_same(engine.read(ids).documents(), [[[1]], [[2], [3]]])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("odd-mask", "mask_column"),
        ("batch-of-two", "2 matrices"),
        ("int8", "bow_column"),
        ("filtered-index", "id_column"),
        ("two-texts", "id_column"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, name, cause):
    table = need("pyarrow.parquet").ParquetFile(SAVED / f"{name}.parquet").read()
    with pytest.raises(ValueError, match=cause):
        gdsembed.import_arrow(tmp_path / "s", table)


@slow_import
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
        attempt(table, id_column="name")
    with pytest.raises(ValueError, match="row 1: found a null"):
        attempt(table.set_column(0, "id", [["a", None, "c"]]))
    both = both.append_column("cls", [[[1.0], [2.0], [3.0]]])
    engine = attempt(both, id_column=None, bow_column="other")
    assert engine.read([2]).cls.numpy().tolist() == [[3]]
    assert_the_three(engine, [0, 1, 2])
