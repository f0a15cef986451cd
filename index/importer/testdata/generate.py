"""Write the files in this folder with the libraries that users write theirs with.

Run it from here, with numpy, pyarrow, polars, pandas, duckdb, datasets, safetensors
and ml_dtypes. Nearly every file holds the same seven documents, which want.json spells out.
"""

import json
import pickle
import uuid
from pathlib import Path
from typing import Any

import datasets
import duckdb
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import save_file

rng = np.random.default_rng(5)
LENGTHS = np.array([0, 2, 4, 1, 0, 3, 2])
IDS = [70, 3, 12, 0, 2**40, 5, 9]
NAMES = ["d-7", "007", "café", "a,b", "MED-10", "5", "z"]
# Sixteenths below 8 are exact in every float type, bfloat16 too.
CLS = rng.integers(-127, 128, (7, 4)) / 16
BOW = rng.integers(1, 128, (LENGTHS.sum(), 3)) / 16
BOW[2] = 0  # a zero vector inside a document is not padding
BOW[5, 1:] = 0
DOCS = np.split(BOW, np.cumsum(LENGTHS)[:-1])


def padded(fill: float) -> np.ndarray:
    out = np.full((7, 5, 3), fill, float)
    for row, doc in zip(out, DOCS, strict=True):
        row[: len(doc)] = doc
    return out


def write_npy() -> None:
    for dtype in ["<f2", ">f2", "<f4", ">f8"]:
        name = {"<": "le", ">": "be"}[dtype[0]] + dtype[2]
        np.save(f"npy/cls-{name}.npy", CLS.astype(dtype))
        np.save(f"npy/bow-{name}-fortran.npy", np.asfortranarray(BOW.astype(dtype)))
    for version in (1, 2, 3):
        with open(f"npy/bow-v{version}.npy", "wb") as f:
            np.lib.format.write_array(f, BOW.astype("f2"), (version, 0))
    np.save("npy/padded.npy", padded(-0.0).astype("f4"))
    np.save("npy/padded-fortran.npy", np.asfortranarray(padded(0).astype("f2")))
    np.save("npy/padded-with-nan.npy", padded(np.nan).astype("f2"))
    for dtype in ["u1", ">i2", "i8", "f4"]:
        np.save(f"npy/lengths-{dtype[-2:]}.npy", LENGTHS.astype(dtype))
    np.savetxt("npy/lengths.txt", LENGTHS, header="tokens")
    np.save("npy/ids.npy", IDS)
    np.save("npy/names.npy", NAMES)
    wide = rng.normal(size=(8, 8)) * 10.0 ** rng.integers(-8, 4, (8, 8))
    np.savez("npy/rounding.npz", wide=wide, half=wide.astype("f2"))


def write_archives() -> None:
    parts: dict[str, Any] = {"cls": CLS, "bow": BOW, "lengths": LENGTHS, "ids": IDS}
    np.savez("archives/stored.npz", **parts)
    fortran = np.asfortranarray(padded(0))
    np.savez_compressed("archives/deflated.npz", fortran=fortran, **parts)
    save_file({"only": CLS.astype("f4")}, "archives/one.safetensors", {"by": "test"})
    bow = BOW.astype(ml_dtypes.bfloat16)
    parts = {"cls": CLS.astype("f2"), "bow": bow, "lengths": LENGTHS.astype("i4")}
    save_file(parts, "archives/all.safetensors")
    np.save("archives/objects.npy", np.array(DOCS, dtype=object))
    Path("archives/list.pkl").write_bytes(pickle.dumps([1.0], protocol=4))


def write_parquet() -> None:
    def table(cls: pa.DataType, bow: pa.DataType, ids: list[Any]) -> pa.Table:
        doubles = pa.table({"cls": CLS.tolist(), "bow": [d.tolist() for d in DOCS]})
        vectors = doubles.cast(pa.schema({"cls": cls, "bow": bow}))
        other = [{"a": 1, "b": "x"}] * 7
        return vectors.add_column(0, "meta", [other]).append_column("id", [ids])

    half, single, double = pa.float16(), pa.float32(), pa.float64()
    lists = table(pa.list_(single), pa.list_(pa.list_(single)), IDS)
    large = table(pa.large_list(double), pa.large_list(pa.large_list(double)), NAMES)
    fixed = table(pa.list_(half, 4), pa.list_(pa.list_(half, 3)), IDS)
    tiny = {"data_page_size": 1, "write_batch_size": 2, "row_group_size": 4}
    plain = {"use_dictionary": False}
    split = {"id": "DELTA_BINARY_PACKED", "cls.list.element": "BYTE_STREAM_SPLIT"}
    delta = {"id": "DELTA_LENGTH_BYTE_ARRAY"}
    files: dict[str, tuple[pa.Table, dict[str, Any]]] = {
        "list-snappy": (lists, {}),
        "list-v2-gzip": (lists, {"data_page_version": "2.0", "compression": "gzip"}),
        "list-split": (lists, {"column_encoding": split, **plain}),
        "large-brotli": (large, {"compression": "brotli"}),
        "large-delta": (large, {"column_encoding": delta, **plain}),
        "fixed-lz4": (fixed, {"compression": "lz4", "write_page_checksum": True}),
        "fixed-pages": (fixed, {"compression": "none", **tiny, **plain}),
    }
    for name, (data, options) in files.items():
        pq.write_table(data, f"parquet/{name}.parquet", store_schema=False, **options)
    schema = {"cls": pl.Array(pl.Float32, 4), "bow": pl.List(pl.Array(pl.Float64, 3))}
    frame = pl.DataFrame(lists.select(["cls", "bow"])).cast(pl.Schema(schema))
    frame.with_columns(doc_id=pl.Series(NAMES)).write_parquet("parquet/polars.parquet")

    renamed = lists.drop_columns("meta").rename_columns(["dense", "tokens", "key"])
    for i, (start, count) in enumerate([(0, 3), (3, 0), (3, 4)]):
        path = f"parquet/shards/train-{i:05}-of-00003.parquet"
        pq.write_table(renamed.slice(start, count), path, store_schema=False)
    bad = {
        "null": [[[1.0]], None],
        "hole": [[[1.0]], [[None]]],
        "ragged": [[[1.0]], [[1.0], [1.0, 2.0]]],
        "wider": [[[1.0]], [[1.0, 2.0]]],
        "nan": [[[1.0]], [[1.0], [np.nan]]],
        "good": [[[1.0]], [[2.0]]],
        "no_id": [1, None],
        "twice": [4, 4],
    }
    pq.write_table(pa.table(bad), "parquet/bad.parquet", store_schema=False)


def write_padding() -> None:
    """Unlike the seven documents, these have no zero vector of their own."""
    mask = np.arange(4) >= 4 - np.array([[1], [4], [0], [2]])
    values = np.arange(1, 17, dtype="f4").reshape(4, 4, 1)
    zeros = values * mask[..., None]
    parts: dict[str, Any] = {
        "raw": values,
        "zeros": zeros,
        "both": np.pad(zeros, ((0, 0), (0, 1), (0, 0))),
        "mask": mask,
        "ints": mask.astype("i8"),
        "lengths": mask.sum(axis=1),
    }
    np.savez("archives/left.npz", **parts)


def write_others() -> None:
    keyed: dict[str, Any] = dict(zip(NAMES, DOCS, strict=True))
    np.savez("archives/keyed.npz", **keyed)
    np.savez("archives/unnamed.npz", *DOCS)
    save_file({f"{i}": d for i, d in enumerate(DOCS)}, "archives/keyed.safetensors")
    slashes: dict[str, Any] = {"/emb/bow": BOW}
    np.savez("archives/slashes.npz", **slashes)

    bow = [d.tolist() for d in DOCS]
    table = pa.table({"id": NAMES, "cls": CLS.tolist(), "tokens": bow})
    with pa.ipc.new_file("arrow/batches.arrow", table.schema) as file:
        file.write_table(table, max_chunksize=3)
    coded = table.set_column(0, "id", table["id"].dictionary_encode())
    lz4 = pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_stream("arrow/lz4.arrows", coded.schema, options=lz4) as stream:
        stream.write_table(coded)
    pl.DataFrame(table).write_ipc("arrow/polars.arrow")
    datasets.Dataset(table).save_to_disk("arrow/saved", num_shards=2)
    odd = "interval 1 day, {a: 1}, map {1: 2}, 1.5, now(), time '1:00', '1'::json, null"
    duckdb.sql(f"copy (select {odd}, * from \"table\") to 'parquet/duckdb.parquet'")

    frame = pd.DataFrame({"bow": bow}, pd.RangeIndex(10, -4, -2, name="docno"))
    frame.to_parquet("parquet/range-index.parquet")
    cube = np.arange(12, dtype="f4").reshape(2, 3, 2)
    keys = pa.array([uuid.UUID(int=k).bytes for k in (1, 2)], pa.uuid())
    tensors = {"id": keys, "bow": pa.FixedShapeTensorArray.from_numpy_ndarray(cube)}
    pq.write_table(pa.table(tensors), "parquet/tensor.parquet")


def write_saved() -> None:
    """Two documents of width 1, with what people save beside their vectors."""
    ids, bow = ["a", "b"], [[[1.0]], [[2.0], [3.0]]]
    padded, zeros = [[[1.0], [9.0]], bow[1]], [[[1.0], [0.0]], bow[1]]
    cls, uuids = [[1.0], [2.0]], [uuid.UUID(int=k).bytes for k in (1, 2)]
    cube = pa.FixedShapeTensorArray.from_numpy_ndarray(np.reshape(zeros, (2, 1, 2, 1)))
    codes = pa.array([[[1]], [[2]]], pa.list_(pa.list_(pa.int8())))
    tables: dict[str, dict[str, Any]] = {
        "mask": {
            "id": ids,
            "bow": padded,
            "unpadded": bow,
            "attention_mask": [[1, 0], [1, 1]],
            "flags": [[[True, False]], [[True, True]]],
            "long": [[1, 1, 1, 0]] * 2,
        },
        "docid": {"docid": ids, "embeddings": bow},
        "zero-padded": {"id": ids, "bow": zeros},
        "odd-mask": {"id": ids, "bow": padded, "padding_mask": [[0, 1], [0, 0]]},
        "batch-of-one": {"id": ids, "cls": cls, "dense": cls, "x": [[d] for d in bow]},
        "tensor-of-one": {"id": ids, "cls": cls, "x": cube},
        "batch-of-two": {"id": ids, "cls": cls, "x": [padded, padded]},
        "int8": {"id": ids, "cls": cls, "x": codes},
        "url": {"url": ids, "text": ["x", "y"], "bow": bow},
        "two-texts": {"url": ids, "title": ["x", "y"], "bow": bow},
        "fixed-uuid": {"id": pa.array(uuids, pa.binary(16)), "bow": bow},
    }
    for name, columns in tables.items():
        pq.write_table(pa.table(columns), f"saved/{name}.parquet")
    pl.DataFrame({"id": uuids, "bow": bow}).write_parquet("saved/polars-uuid.parquet")
    indexes = {
        "named": pd.Index(ids, name="title"),
        "default": None,
        "filtered": pd.Index([5, 9]),
        "sliced": pd.RangeIndex(5, 7),
    }
    for name, index in indexes.items():
        pd.DataFrame({"bow": bow}, index).to_parquet(f"saved/{name}-index.parquet")


def main() -> None:
    for folder in ["npy", "archives", "parquet/shards", "arrow", "saved"]:
        Path(folder).mkdir(parents=True, exist_ok=True)
    want = [
        {"id": id_, "name": name, "cls": cls.tolist(), "bow": bow.ravel().tolist()}
        for id_, name, cls, bow in zip(IDS, NAMES, CLS, DOCS, strict=True)
    ]
    Path("want.json").write_text(json.dumps(want) + "\n")
    write_npy()
    write_archives()
    write_parquet()
    write_padding()
    write_others()
    write_saved()


if __name__ == "__main__":
    main()
