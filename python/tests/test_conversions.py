"""The lines of Python that gdsbench offers for formats that it does not read."""

import json
import pickle
import subprocess
from pathlib import Path

import gdsembed
import numpy as np
import pytest
from conftest import LONG, assert_same, installed, need, random_documents

THREE = random_documents(3)
VECTORS = np.stack([tokens[0] for tokens in THREE]).astype(np.float32)
ROWS = [{"id": i, "bow": tokens.tolist()} for i, tokens in enumerate(THREE)]


slow_import = pytest.mark.skipif(not LONG, reason="its library takes seconds to load")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pack(*flags):
    command = [installed("gdsbench"), "pack", "store", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def convert(flag, path, named, *then):
    """Run the line that the refusal offers, and pack what it wrote, if not a store."""
    message = pack(flag, path).stderr
    assert named in message
    line = message.partition("convert it in Python: ")[2]
    exec(line, {"NAME": "table"})  # noqa: S102
    if then:
        assert pack(*then).stderr == ""
    with gdsembed.open("store") as engine:
        assert len(engine) == 3
        return engine.read([0, 1, 2])


PACKED = "--bow=x-plain.npz:bow", "--lengths=x-plain.npz:lengths"


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("layout", ["list", "dictionary", "tensor"])
def test_torch(layout, zipped):
    torch = need("torch")
    tensors = [torch.from_numpy(tokens) for tokens in THREE]
    saved = {
        "list": tensors,
        "dictionary": dict(enumerate(tensors)),
        "tensor": torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True),
    }[layout]
    torch.save(saved, "x.pt", _use_new_zipfile_serialization=zipped)
    flags = PACKED if layout == "list" else ["--bow=x-plain.npz"]
    assert_same(convert("--bow", "x.pt", "PyTorch", *flags).documents(), THREE)


def test_pickle():
    Path("x.pkl").write_bytes(pickle.dumps(THREE))
    assert_same(convert("--bow", "x.pkl", "a pickle", *PACKED).documents(), THREE)


@pytest.mark.parametrize("path", ["x.npy", "x.npz"])
def test_object_array(path):
    objects = np.array(THREE, object)
    np.save("x.npy", objects)
    np.savez("x.npz", tokens=objects)
    assert_same(convert("--bow", path, "object array", *PACKED).documents(), THREE)


def test_hdf5():
    with need("h5py").File("x.h5", "w") as file:
        file["group/cls"] = VECTORS
    batch = convert("--cls", "x.h5", "HDF5", "--cls=x.npz")
    assert_same(batch.cls.numpy(), VECTORS)


@slow_import
def test_faiss():
    faiss = need("faiss")
    index = faiss.IndexFlatIP(VECTORS.shape[1])
    index.add(VECTORS)
    faiss.write_index(index, "x.index")
    assert_same(
        convert("--cls", "x.index", "FAISS", "--cls=x.npy").cls.numpy(), VECTORS
    )


@slow_import
def test_zarr():
    need("zarr").save("x.zarr", VECTORS)
    assert_same(convert("--cls", "x.zarr", "Zarr", "--cls=x.npy").cls.numpy(), VECTORS)


@pytest.mark.parametrize("separator", [",", "\t"])
def test_text(separator):
    np.savetxt("x.csv", VECTORS, delimiter=separator)
    assert_same(convert("--cls", "x.csv", "text", "--cls=x.npy").cls.numpy(), VECTORS)


@pytest.mark.parametrize(
    "text", [json.dumps(ROWS), "\n".join(map(json.dumps, ROWS))], ids=["array", "lines"]
)
def test_json_records(text):
    need("pandas"), need("pyarrow")
    Path("x.json").write_text(text)
    batch = convert("--parquet", "x.json", "JSON records", "--parquet=x.parquet")
    assert_same(batch.documents(), THREE)


@slow_import
@pytest.mark.parametrize("named", ["Lance table", "LanceDB", "Delta"])
def test_table_folders(named):
    table = need("pyarrow").Table.from_pylist(ROWS)
    if named == "Delta":
        need("deltalake").write_deltalake("x", table[:1])
        need("deltalake").write_deltalake("x", table, mode="overwrite")
    elif named == "LanceDB":
        need("lancedb").connect("x").create_table("table", table)
    else:
        need("lance").write_dataset(table, "x")
    assert_same(convert("--parquet", "x", named).documents(), THREE)
