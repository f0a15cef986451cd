"""The calls that only an engine in this process has."""

import copy
import errno
import fcntl
import gc
import json
import shutil
import subprocess
import threading

import gdsembed
import numpy as np
import pytest
from conftest import WIDTH, assert_same, installed, random_documents

QUERY = random_documents(1, seed=5)[0]


def test_create_streams_from_iterators(tmp_path):
    count, reused, calls = 10_000, np.ones((2, 4), np.float32), []

    def documents():
        for i in range(count):
            reused[:] = i % 2000
            yield reused

    names = (f"d{i}" for i in range(count))
    with gdsembed.create(
        tmp_path / "s",
        names,
        documents(),
        sketch=False,
        progress=lambda *a: calls.append(a),
    ) as engine:
        got = engine.read(["d0", "d1234", "d9999"]).bow.numpy()
    assert got[:, 0].tolist() == [0, 0, 1234, 1234, 1999, 1999]
    assert calls[1] == ("writing", 4096, None) and calls[-1] == (
        "writing",
        count,
        count,
    )


def test_a_failed_create_leaves_nothing(tmp_path, documents):
    def failing():
        yield from documents * 100
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        gdsembed.create(tmp_path / "s", None, failing())
    with pytest.raises(ValueError, match="differ in number"):
        gdsembed.create(tmp_path / "s", [1, 2], documents)
    with pytest.raises(ValueError, match="width"):
        gdsembed.create(tmp_path / "s", [], [])
    assert list(tmp_path.iterdir()) == []


def test_an_empty_store_grows(tmp_path, documents):
    with gdsembed.create(
        tmp_path / "s", [], [], width=WIDTH, string_ids=True
    ) as engine:
        assert engine.search(QUERY).ids == [] and len(engine) == 0
        engine.put(["a", "b"], documents[:2])
        assert sorted(engine.search(QUERY).ids) == ["a", "b"]


def test_errors_of_stores(tmp_path, documents):
    path = tmp_path / "s"
    gdsembed.create(path, None, documents, model="m").close()
    with pytest.raises(FileNotFoundError, match="absent"):
        gdsembed.open(tmp_path / "absent")
    with pytest.raises(FileExistsError):
        gdsembed.create(path, None, documents)
    with pytest.raises(gdsembed.WrongModelError, match="other"):
        gdsembed.open(path, model="other")
    with pytest.raises(ValueError, match="cachebytes"):
        gdsembed.open(path, cachebytes=1)
    with pytest.raises(gdsembed.DeviceError):
        gdsembed.open(path, "cuda:99")
    with pytest.raises(OSError) as failure:
        gdsembed.create(tmp_path / ("long" * 100), None, documents)
    assert failure.value.errno == errno.ENAMETOOLONG
    with gdsembed.open(path) as engine:
        with pytest.raises(TypeError, match="each process"):
            copy.deepcopy(engine)
        data = next(path.glob("*.data"))
        data.write_bytes(bytes(data.stat().st_size))
        with pytest.raises(gdsembed.CorruptError, match=data.name):
            engine.read([3])
        shutil.rmtree(path)
        gdsembed.create(path, None, documents).close()
        with pytest.raises(gdsembed.ReplacedError):
            engine.refresh()


def test_poor_recall_is_a_warning(tmp_path):
    documents = random_documents(500, width=8, longest=30)
    with pytest.warns(gdsembed.StoreWarning, match="recall"):
        gdsembed.create(tmp_path / "s", None, documents, encoding="1bit", sketch=False)


def test_a_poor_conversion_needs_force(tmp_path):
    documents = random_documents(500, width=8, longest=30)
    with gdsembed.create(tmp_path / "s", None, documents, sketch=False) as engine:
        with pytest.raises(gdsembed.InvalidError, match='poor recall.*"force"'):
            engine.compact(encoding="1bit")
        assert_same(engine.read(range(500)).documents(), documents)
        with pytest.warns(gdsembed.StoreWarning, match="recall"):
            engine.compact(encoding="1bit", force=True)
        assert engine.info()["store"]["encoding"] == "1bit"


def test_a_full_disk_has_its_own_class():
    for described in (("system", "full", errno.ENOSPC), ("disk_full", "full")):
        error = gdsembed._errors.exception(*described)
        assert (type(error), error.errno) == (gdsembed.DiskFullError, errno.ENOSPC)


def test_writers_take_turns(tmp_path, engine, documents):
    writer = threading.Thread(target=engine.put, args=([60], documents[:1]))
    with open(tmp_path / "store/LOCK", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # as another process's write does
        writer.start()
        for limit in (0, 0.05):
            with (
                gdsembed.open(tmp_path / "store", write_wait=limit) as impatient,
                pytest.raises(gdsembed.LockedError),
            ):
                impatient.delete([0])
        assert writer.is_alive() and len(engine) == 60
    writer.join()
    assert len(engine) == 61


def test_another_engine_sees_each_commit_unless_told_not_to(
    tmp_path, engine, documents
):
    with (
        gdsembed.open(tmp_path / "store") as other,
        gdsembed.open(tmp_path / "store", manual_refresh=True) as staying,
    ):
        engine.delete([0])
        assert 0 not in other.search(documents[0], 60).ids and len(other) == 59
        assert 0 in staying.search(documents[0], 60).ids and len(staying) == 60
        staying.refresh()
        assert len(staying) == 59


def test_snapshot_and_sketch(tmp_path, engine, documents):
    engine.build_sketch(documents[:4], centroids=8)
    engine.snapshot(tmp_path / "copy")
    tool = installed("gdsbench")
    printed = subprocess.check_output([tool, "inspect", "--json", tmp_path / "copy"])
    sketch = json.loads(printed)["sketch"]
    assert sketch["queries"] == 4 and sketch["centroids"] <= 8


@pytest.mark.parametrize("name", [int, "d{}".format])
def test_prefetch(tmp_path, documents, name):
    ids = [name(i) for i in range(60)]
    with gdsembed.create(tmp_path / "s", ids, documents) as engine:
        with engine.prefetch(QUERY, top_k=5) as prefetch:
            prefetch.add([*ids[:20], 999])
            assert list(prefetch.finish(ids[10:])) == list(
                engine.rerank(QUERY, ids[10:], 5)
            )
        with pytest.raises(gdsembed.ClosedError):
            prefetch.add(ids)
        with pytest.raises(KeyError, match="999"):
            engine.prefetch(QUERY).finish([ids[0], 999])


def test_cache(tmp_path, documents):
    with gdsembed.create(
        tmp_path / "s", list("cab"), documents[:3], device="cpu"
    ) as engine:
        cache = engine.cache
        cache.resize(1 << 20)
        cache.set_auto_bypass(False)
        cache.reset_bypass()
        assert cache.prefill(["a"]).tolist() == [True]
        assert cache.contains(["a", "b", "z"]).tolist() == [True, False, False]
        found, missing = cache.query(["b", "a", "z"])
        assert (found.ids, missing) == (["a"], ["b", "z"])
        with pytest.raises(gdsembed.NotCachedError, match='"b"'):
            cache.lookup(["b"])
        ones = np.ones_like(documents[1])
        cache.replace(["a"], [ones])
        cache.apply_gradient(["a"], 0.25, bow=ones.astype(np.float32))
        assert_same(cache.lookup(["a"]).documents(), [ones * 0.75])
        assert cache.invalidate(["a", "b"]).tolist() == [True, False]
        cache.prefill("b", documents[2] * 2)
        assert_same(
            cache.read_no_evict(list("ab")).documents(),
            [documents[1], documents[2] * 2],
        )
        cache.clear()
        assert engine.stats()["cache"]["documents"] == 0


def test_read_into(tmp_path, documents):
    with gdsembed.create(tmp_path / "s", None, documents, device="cpu") as engine:
        packed, padded = (
            np.full((40, WIDTH), 7, np.float16),
            np.ones((2, 9, WIDTH), np.float16),
        )
        lengths = engine.read_into([4, 2], bow=packed)
        assert lengths.tolist() == engine.lengths([4, 2]).tolist()
        assert_same(
            packed[: lengths.sum()], np.concatenate([documents[4], documents[2]])
        )
        assert (packed[lengths.sum() :] == 7).all()
        engine.read_into([4, 2], bow=padded)
        np.testing.assert_array_equal(
            padded[:, : lengths.max()], engine.read([4, 2], padded=True).bow
        )
        frozen = np.frombuffer(bytes(packed), np.float16).reshape(packed.shape)
        wrong = (
            packed[:1],
            packed[::2],
            packed[::-1],
            packed.astype(np.float32),
            packed.ravel(),
        )
        for bow in (*wrong, packed.reshape(-1, 8), frozen, None):
            with pytest.raises(ValueError):
                engine.read_into([4, 2], bow=bow)


def test_pack_pad_and_update():
    padded = (
        np.arange(3 * 4 * 6, dtype=np.float32).reshape(3, 6, 4).transpose(0, 2, 1)[::-1]
    )
    packed = gdsembed.pack(padded, [2, 0, 4])
    assert_same(packed.numpy(), np.concatenate([padded[0, :2], padded[2]]))
    keep = np.arange(4) < np.array([[2], [0], [4]])
    assert_same(gdsembed.pad(packed, [2, 0, 4]).numpy(), padded * keep[..., None])
    resident = np.zeros((3, 9, 6), np.float32)
    gdsembed.update(resident, padded, start=5)
    gdsembed.update(resident, padded[:, :1], indices=[[0], [1], [2]])
    assert_same(resident[:, 5:], padded)
    assert_same(resident[[0, 1, 2], [0, 1, 2]], padded[:, 0])
    for call in (
        lambda: gdsembed.pack(padded, [2, 0, 5]),
        lambda: gdsembed.pack(padded, [2, -9, 4]),
        lambda: gdsembed.pack(padded, [2]),
        lambda: gdsembed.pack(padded[0], [2]),
        lambda: gdsembed.pack(padded.astype(np.uint8), [2, 0, 4]),
        lambda: gdsembed.pad(packed, [2, 2**31 - 1]),
        lambda: gdsembed.update(resident, padded, start=6),
        lambda: gdsembed.update(resident, padded.astype(np.int32)),
        lambda: gdsembed.update(resident, padded[:, :1], indices=[[0], [1], [9]]),
    ):
        with pytest.raises(ValueError):
            call()
    with pytest.raises(MemoryError):
        gdsembed.pad(packed, [2, 0, 4], pad_to=2**62)


def test_an_array_outlives_its_batch_and_engine(tmp_path, documents):
    engine = gdsembed.create(tmp_path / "s", None, documents, device="cpu")
    batch = engine.read([1])
    shared, exported = batch.bow.numpy(), np.from_dlpack(batch.bow)
    assert np.shares_memory(shared, exported)
    batch.bow.__dlpack__()  # a capsule that nobody takes
    del batch
    for i in range(60):  # which would reuse the memory
        engine.read([i])
    engine.close()
    del engine, shared
    gc.collect()
    np.testing.assert_array_equal(exported, documents[1])


def test_measuring_recall_with_and_without_residuals(engine, documents):
    for residuals in (True, False):
        engine.build_sketch(residuals=residuals)
        assert bool(engine.info()["store"]["sketch"]["residual_bytes"]) == residuals
        report = engine.measure_recall(documents[:5], 3, recall=1, only=range(40))
        assert (report["recall"], report["queries"]) == (1, 5)
        assert 3 <= report["by_records"] <= 40
