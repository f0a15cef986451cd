"""Metadata, filters and groups, in this process and through a server."""

import sqlite3
import subprocess
from contextlib import closing
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from shutil import copytree
from uuid import UUID

import gdsembed
import numpy as np
import pytest
from conftest import installed, maxsim, need, random_documents
from gdsembed import InvalidError, _base, _metadata

QUERY = random_documents(1, seed=5)[0]
OBJECTS = [{"n": i, "file": f"f{i % 7}", "text": f"<é {i}>\0"} for i in range(60)]


@pytest.fixture
def filled(make, documents):
    return make(None, documents, metadata=iter(OBJECTS))


def ranked(documents, keep=lambda _: True):
    return sorted(filter(keep, range(60)), key=lambda i: -maxsim(QUERY, documents[i]))


@pytest.mark.parametrize(
    ("given", "want"),
    [
        ((np.int8(3), np.True_, np.float32(0.5), np.str_("a")), [3, True, 0.5, "a"]),
        (np.array([2**64 - 1], np.uint64), [2**64 - 1]),
        (np.array([[1.0, np.nan]]), [[1.0, None]]),
        ([Decimal("19.99"), Decimal(2**62 + 1)], [19.99, 2**62 + 1]),
        ([date(2024, 1, 2), np.datetime64("2024-01-02")], ["2024-01-02"] * 2),
        (np.datetime64("NaT", "s"), None),
        (np.datetime64("2024-01-02T03", "ns"), "2024-01-02T03:00:00.000000Z"),
        (
            datetime(2024, 1, 2, 1, tzinfo=timezone(timedelta(hours=2))),
            "2024-01-01T23:00:00.000000Z",
        ),
        ([Path("a/b"), UUID(int=0), {"x"}], ["a/b", str(UUID(int=0)), ["x"]]),
    ],
)
def test_values_become_json(given, want):
    assert repr(_metadata.plain(given)) == repr(want)


def test_values_that_json_would_change_are_refused():
    cycle = []
    cycle.append(cycle)
    long, late = Decimal("0." + "1" * 30), np.datetime64("12000-01-01")
    for value in (np.inf, b"x", {1: 2}, timedelta(1), cycle, long, late):
        with pytest.raises((TypeError, InvalidError)):
            _metadata.plain(value)


def test_letters_are_not_escaped():
    assert _metadata.text({"é": 1}) == '{"é":1}'
    assert _metadata.text({"a": ["é", 0.5]}) == '{"a":["é",0.5]}'


def test_reading_and_changing(filled, documents):
    filled.put(6, documents[0], metadata={"x": float("nan"), "y": 0.1})
    assert filled.metadata(6) == [{"x": None, "y": 0.1}]
    odd = {"big": 2**63 - 1, "a.b": {"$ne": ["😀", None]}}
    filled.put(7, documents[0], metadata=odd)
    filled.put([7, 8, 99], documents[:3], metadata=[None, {}, None])
    filled.put([9], documents[:1])
    assert filled.metadata([7, 8, 9, 99]) == [odd, {}, OBJECTS[9], {}]
    assert filled.metadata([1, 98], ["n"], skip_missing=True) == [{"n": 1}, None]
    with pytest.raises(KeyError):
        filled.update_metadata([1, 98], {"n": 0})
    there = filled.update_metadata([1, 98], {"n": None, "k": 1}, skip_missing=True)
    filled.update_metadata([2, 3], [{"k": 2}, {"k": 3}])
    assert there.tolist() == [True, False]
    want = [{"k": 1}, {"n": 2, "k": 2}, {"n": 3, "k": 3}]
    assert filled.metadata([1, 2, 3], ["n", "k"]) == want
    filled.update_metadata([2, 3], {"3": {"k": 30}, 2: {"k": 20}})
    assert filled.metadata([2, 3], ["k", "3"]) == [{"k": 20}, {"k": 30}]
    assert 99 in filled and "99" in filled and 98 not in filled and "x" not in filled


def test_listing_replacing_and_deleting(filled, documents, monkeypatch):
    monkeypatch.setattr(_base, "PAGE_LENGTH", 7)
    assert sorted(filled.ids()) == list(range(60)) and filled.count() == 60
    assert sorted(filled.ids({"n": {"$in": np.arange(0, 200_000, 2)}})) == [
        *range(0, 60, 2)
    ]
    filled.put(
        [0, 70], documents[:2], metadata=[{"file": "f0"}] * 2, replace={"file": "f0"}
    )
    assert sorted(filled.ids({"file": "f0"})) == [0, 70]
    filled.put([], [], replace={"file": "f0"})
    assert filled.delete(where={"n": {"$lt": 5}}) == 4 and len(filled) == 47
    assert filled.count({"file": "$ne"}) == 0


def test_bad_input_is_refused(filled, documents):
    two = [1, 2], documents[:2]
    for error, cause, call in [
        (ValueError, "empty", lambda: filled.delete(where={})),
        (ValueError, "empty", lambda: filled.put(*two, replace={})),
        (TypeError, "either", lambda: filled.delete([1], where={"n": 1})),
        (TypeError, "either", lambda: filled.delete({"n": 1})),
        (TypeError, "either", lambda: filled.delete(where=None)),
        (ValueError, "like", lambda: filled.ids({"n": {"$like": 1}})),
        (TypeError, "a dict", lambda: filled.search(QUERY, where="")),
        (TypeError, "where", lambda: filled.search(QUERY, metadata={"n": 1})),
        (ValueError, "differ", lambda: filled.put(*two, metadata=[{}])),
        (ValueError, "for each", lambda: filled.put(*two, metadata={"n": 1})),
        (ValueError, "id 2", lambda: filled.put(*two, metadata={1: {}})),
        (
            ValueError,
            "MiB",
            lambda: filled.put(*two, metadata=[{"t": "x" * 2**20}] * 2),
        ),
        (ValueError, "set", lambda: filled.update_metadata({1, 2}, [{}, {}])),
    ]:
        with pytest.raises(error, match=cause):
            call()
    assert filled.metadata(range(60)) == OBJECTS


def test_hits_have_their_metadata(filled, documents):
    best = ranked(documents)
    assert filled.search(QUERY).metadata is None
    hits = filled.search(QUERY, metadata=True)
    assert hits.metadata == [OBJECTS[i] for i in best[:10]]
    assert hits[2:4].metadata == hits.metadata[2:4]
    batch = filled.rerank_batch([QUERY] * 2, [[], [3]], metadata=["n"])
    assert [hits.metadata for hits in batch] == [[], [{"n": 3}]]
    assert filled.search(QUERY, only=[], metadata=True).metadata == []


def test_filters_and_groups(filled, documents):
    where = {"n": {"$gte": 30}}
    for where["n"]["$gte"] in (30, 50):  # a filter that has changed in place
        want = ranked(documents, lambda i: i >= where["n"]["$gte"])[:10]
        assert filled.search(QUERY, where=where).ids.tolist() == want
    batch = filled.search_batch([QUERY] * 2, 1, where=[{"n": 4}, None])
    best = ranked(documents)
    assert [hits.ids.tolist() for hits in batch] == [[4], best[:1]]
    assert filled.rerank(QUERY, [1, 2, 3], where={"n": 2}).ids.tolist() == [2]
    scores = filled.search(QUERY).scores
    assert len(filled.search(QUERY, min_score=scores[2:4].mean())) == 3
    files = list(dict.fromkeys(i % 7 for i in best))[:3]
    want = [i for file in files for i in [i for i in best if i % 7 == file][:2]]
    assert filled.search(QUERY, 3, group_by="file", group_size=2).ids.tolist() == want


def test_a_prefetch_has_metadata(engine):
    engine.update_metadata([3], {"n": 3})
    with engine.prefetch(QUERY, metadata=True) as prefetch:
        assert prefetch.finish([3]).metadata == [{"n": 3}]


@pytest.mark.parametrize("id", [5, "5"])
def test_starting_empty(tmp_path, serve, documents, id):
    with (
        gdsembed.open(tmp_path / "a", create=True) as local,
        gdsembed.open(tmp_path / "a", create=True) as other,
        gdsembed.connect(serve(tmp_path / "b", "--create")) as remote,
    ):
        for engine in (local, remote):
            assert not engine.search(QUERY) and not [*engine.ids()] and id not in engine
            engine.put([id], documents[:1], metadata={id: {"n": 1}})
            engine.put([6], [[]])
        for engine in (local, other, remote):
            assert engine.search(QUERY, only=[5])[0][0] == id
            assert list(engine.ids({"n": 1})) == [id]


def test_frames_and_tables(tmp_path, documents):
    pd, pa = need("pandas"), need("pyarrow")
    frame = pd.DataFrame(
        {
            "big": pd.array([2**62 + 1, None], "Int64"),
            "x": [0.5, np.nan],
            "at": pd.to_datetime(["2024-01-02", None]),
        },
        index=["a", "b"],
    )
    first = {"big": 2**62 + 1, "x": 0.5, "at": "2024-01-02T00:00:00.000000Z"}
    want = [first, dict.fromkeys(first)]
    with gdsembed.create(
        tmp_path / "a", ["a", "b"], documents[:2], metadata=frame
    ) as made:
        assert made.metadata(["a", "b"]) == want
        assert made.count({"at": {"$gte": date(2024, 1, 2)}}) == 1
        with pytest.raises(InvalidError, match="two ids"):
            made.put(["b", "a"], documents[:2], metadata=frame)
        made.put(["c", "d"], documents[:2], metadata=pa.Table.from_pylist(want))
        assert made.metadata(["c", "d"]) == want
        made.put(["c", "d"], documents[:2], metadata=pd.Series([{"n": 1}, np.nan]))
        made.put(["a"], documents[:1], metadata=pa.record_batch({"n": [2]}))
        assert made.metadata(["a", "c", "d"]) == [{"n": 2}, {"n": 1}, want[1]]
        with pytest.raises(TypeError, match="a table"):
            made.put(["a"], documents[:1], metadata=[{"rows": frame}])
    frame = frame.rename_axis("id").assign(bow=[d.tolist() for d in documents[:2]])
    with gdsembed.import_arrow(tmp_path / "b", frame, metadata_columns=True) as made:
        assert made.metadata(["a", "b"]) == want
    with pytest.raises(InvalidError, match="'y'"):
        gdsembed.import_arrow(tmp_path / "c", frame, metadata_columns=["y"])


def test_a_frame_in_another_order_is_refused(tmp_path, documents):
    pd, pa, pl = need("pandas"), need("pyarrow"), need("polars")
    rows = {"ID": [7, 5], "n": [70, 50]}
    indexed = pd.DataFrame({"n": rows["n"]}, index=rows["ID"])
    with gdsembed.open(tmp_path, create=True) as made:
        for frame in (pd.DataFrame(rows), pl.DataFrame(rows), pa.table(rows), indexed):
            with pytest.raises(InvalidError, match="another order"):
                made.put([5, 7], documents[:2], metadata=frame)
            made.put([7, 5], documents[:2], metadata=frame)
            assert made.metadata([5, 7], "n") == [{"n": 50}, {"n": 70}]
        made.put([0, 1], documents[:2], metadata=pd.DataFrame(rows).sort_values("n"))
        assert made.metadata([0, 1], "n") == [{"n": 50}, {"n": 70}]


def test_the_metadata_of_fastplaid(tmp_path):
    plaid = Path(__file__).parents[2] / "index/importer/testdata/plaid/2bit"
    index = copytree(plaid, tmp_path / "an index?")
    with gdsembed.import_plaid(tmp_path / "bare", index) as bare:
        count = len(bare)
    with closing(sqlite3.connect(index / "metadata.db", isolation_level=None)) as db:
        db.execute("CREATE TABLE METADATA (_subset_ INTEGER PRIMARY KEY, n, town, at)")
        rows = [(i, 10 * i, "Oslo", "2024-01-02 03:04:05") for i in range(count)]
        rows[0] = 0, 0, None, None
        db.executemany("INSERT INTO METADATA VALUES (?, ?, ?, ?)", rows)
        with gdsembed.import_plaid(tmp_path / "a", index) as made:
            second = {"n": 10, "town": "Oslo", "at": "2024-01-02T03:04:05.000000Z"}
            assert made.metadata([0, 1]) == [{"n": 0}, second]
        db.execute("DELETE FROM METADATA WHERE _subset_ = 0")
    with pytest.raises(InvalidError, match="rows for"):
        gdsembed.import_plaid(tmp_path / "b", index)
    with gdsembed.import_plaid(tmp_path / "b", index, metadata=None) as made:
        assert made.metadata(1) == [{}]


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_the_command_line_reads_tables_as_python_does(tmp_path, documents, suffix):
    pa = need("pyarrow")
    write = {
        "parquet": need("pyarrow.parquet").write_table,
        "arrow": need("pyarrow.feather").write_feather,
    }[suffix]
    columns = {
        "id": ["b", "a"],
        "big": pa.array([2**64 - 1, None], pa.uint64()),
        "x": pa.array([0.1, np.nan], pa.float32()),
        "at": pa.array(
            [datetime(2024, 1, 2, 3, tzinfo=timezone.utc), None],
            pa.timestamp("ms", "Asia/Tokyo"),
        ),
        "day": [date(2024, 1, 2), None],
        "price": [Decimal("19.90"), Decimal("0.05")],
        "kind": pa.array(["é", "é"]).dictionary_encode(),
        "tags": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())),
        "authors": [[{"name": "n", "main": True}], []],
    }
    table = pa.table(columns | {"bow": [d.tolist() for d in documents[:2]]})
    write(table, tmp_path / "all")
    write(pa.table(columns).take([1, 0]), tmp_path / "apart")
    with gdsembed.import_arrow(
        tmp_path / "python", table, metadata_columns=True
    ) as made:
        want = made.metadata(["b", "a"])
    assert want[0]["at"] == "2024-01-02T03:00:00.000000Z" and want[1]["x"] is None
    for store, flag in enumerate(["--metadata-columns=all", "--metadata=apart"]):
        command = installed("gdsbench"), "pack", str(store), f"--{suffix}=all", flag
        subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.DEVNULL)
        with gdsembed.open(tmp_path / str(store)) as made:
            assert made.metadata(["b", "a"]) == want


def test_the_folders_of_a_partitioned_table_are_columns(tmp_path, documents):
    pd = need("pandas")
    need("pyarrow")
    want = [
        {"n": 0, "zip": "00123", "year": 2024, "town": "Å/s"},
        {"n": 1, "zip": "123", "year": 2023, "town": None},
    ]
    frame, folders = pd.DataFrame(want), ["zip", "year", "town"]
    frame.to_parquet(tmp_path / "bare", partition_cols=folders, index=False)
    frame["id"] = ["a", "b"]
    frame.to_parquet(tmp_path / "apart", partition_cols=folders)
    frame["bow"] = [d.tolist() for d in documents[:2]]
    frame.to_parquet(tmp_path / "all", partition_cols=folders)

    def pack(store, flag):
        command = installed("gdsbench"), "pack", store, "--parquet=all", flag
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
        return done.stderr.decode()

    flags = "-columns=all", "-columns=n,zip,year,town", "=apart"
    for store, flag in enumerate(flags):
        assert not pack(str(store), "--metadata" + flag)
        with gdsembed.open(tmp_path / str(store)) as made:
            assert made.metadata(["a", "b"]) == want
    assert "another order" in pack("bad", "--metadata=bare")


def test_a_put_that_fails_late_leaves_none_of_its_metadata(tmp_path, documents):
    texts = [{"text": np.random.default_rng(i).bytes(50_000).hex()} for i in range(60)]
    with gdsembed.create(tmp_path, None, documents, sketch=False) as made:
        before = sorted(tmp_path.glob("0*"))
        with pytest.raises(InvalidError, match="MiB"):
            made.put(range(60), documents, metadata=[*texts[1:], {"t": "x" * 2**20}])
        assert sorted(tmp_path.glob("0*")) == before
        made.put(range(60), documents, metadata=texts)
        made.compact()
        assert made.metadata(range(60)) == texts
