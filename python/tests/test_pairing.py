"""Every document is stored with its own id, mask and values, or the call is refused."""

import enum
import uuid

import gdsembed
import numpy as np
import pytest
from conftest import assert_same, need

VALUES = [30, 20, 10]
MATRICES = [np.full((1, 2), value, np.float32) for value in VALUES]


def reusing(rows):
    """Yield every row in the same array."""
    buffer = np.empty_like(rows[0])
    for row in rows:
        buffer[...] = row
        yield buffer


def stored(engine):
    """Return the first value of each document, by id."""
    return dict(engine.search([[1, 0]], 100))


@pytest.fixture
def written(tmp_path):
    """Return what `create` stores. `put` must store the same, unless ids are to be counted."""

    def write(ids, documents, counted=False, **options):
        path = tmp_path / str(len(list(tmp_path.iterdir())))
        with gdsembed.create(path, ids, documents, sketch=False, **options) as engine:
            created = stored(engine)
            if not counted:
                engine.delete(list(created))
                engine.put(ids, documents, **options)
                assert stored(engine) == created
        return created

    return write


def test_iterators_may_reuse_their_arrays(make):
    tokens = np.arange(1, 19, dtype=np.float32).reshape(3, 3, 2)
    masks, cls = np.tri(3, dtype=int), tokens[:, 0] * 2
    want = [tokens[i, : i + 1] for i in range(3)]
    engine = make(reusing(np.arange(3)), reusing(tokens), cls=reusing(cls))
    engine.put(reusing(np.arange(3, 6)), reusing(tokens), cls=reusing(cls))
    engine.put([6, 7, 8], reusing(tokens), mask=reusing(masks), cls=reusing(cls))
    records = zip(reusing(np.arange(9, 12)), reusing(tokens), reusing(cls), strict=True)
    engine.put(None, ({"id": i, "embeddings": t, "cls": c} for i, t, c in records))
    batch = engine.read(reusing(np.arange(12)))
    assert_same(batch.documents(), [*tokens, *tokens, *want, *tokens])
    assert_same(batch.cls.numpy(), np.tile(cls, (4, 1)))

    candidates = np.arange(6).reshape(3, 2)
    searched = engine.search_batch(reusing(tokens), cls=reusing(cls))
    ranked = engine.rerank_batch(reusing(tokens), reusing(candidates), cls=reusing(cls))
    for i in range(3):
        assert list(searched[i]) == list(engine.search(tokens[i], cls=cls[i]))
        assert list(ranked[i]) == list(
            engine.rerank(tokens[i], candidates[i], cls=cls[i])
        )


def test_a_set_is_refused_where_order_matters(tmp_path, make):
    engine, ids = make(VALUES, MATRICES), set(VALUES)
    for call in (
        lambda: gdsembed.create(tmp_path / "new", ids, MATRICES),
        lambda: engine.put(frozenset(ids), MATRICES),
        lambda: engine.put(iter(ids), MATRICES),
        lambda: engine.put([1, 2], {((1.0, 2.0),), ((3.0, 4.0),)}),
        lambda: engine.rerank(MATRICES[0], ids, depth=1),
        lambda: engine.rerank_batch(MATRICES[:2], {(10,), (20,)}),
    ):
        with pytest.raises(gdsembed.InvalidError, match="are a set"):
            call()
    engine.put({5}, MATRICES[:1])
    assert engine.rerank(MATRICES[0], ids).ids.tolist() == VALUES
    assert stored(engine) == {30: 30, 20: 20, 10: 10, 5: 30}


def test_ids_that_come_with_the_vectors(written):
    by_id, want = dict(zip("cab", MATRICES, strict=True)), {"c": 30, "a": 20, "b": 10}
    for documents in (
        by_id,
        {id: {"token_embeddings": matrix} for id, matrix in by_id.items()},
        {"ids": list("cab"), "embeddings": np.stack(MATRICES)},
        [{"Doc_ID": id, "bow": matrix} for id, matrix in by_id.items()],
    ):
        assert written(None, documents) == written(["c", "a", "b"], documents) == want
        with pytest.raises(gdsembed.InvalidError, match="two ids, 'a' and 'c'"):
            written(list("abc"), documents)
    for cause, documents in {
        "document 1 comes with no id": [{"id": 5, "bow": MATRICES[0]}, MATRICES[1]],
        "document 0 comes with no id": [MATRICES[1], {"id": 5, "bow": MATRICES[0]}],
        "could be the ids": [{"pid": 1, "docno": 2, "bow": MATRICES[0]}],
        "no token vectors": {"last_hidden_state": np.ones((1, 2, 2))},
        "differ in number": {"vectors": np.stack(MATRICES)},
    }.items():
        with pytest.raises(gdsembed.InvalidError, match=cause):
            written(None, documents)
    with pytest.raises(gdsembed.InvalidError, match="no id"):
        written(None, MATRICES)  # which `create` counts, and `put` must not


def test_masks_and_cls_vectors_that_come_with_the_vectors(tmp_path, written):
    padded, mask = np.array([[[1.0, 0], [9, 9]]]), np.array([[1, 0]])
    for key in ("mask", "masks", "attention_mask"):
        assert written([7], {"embeddings": padded, key: mask}) == {7: 1}
    assert written(None, {7: padded[0]}, mask={7: mask[0]}) == {7: 1}
    with pytest.raises(gdsembed.InvalidError, match="two ids"):
        written(None, {7: padded[0]}, mask={8: mask[0]})
    with pytest.raises(gdsembed.InvalidError, match="masked array"):
        written([7], np.ma.masked_equal(padded, 9))
    with gdsembed.create(tmp_path / "cls", None, cls={5: [1, 2], 3: [3, 4]}) as engine:
        assert engine.read([3, 5]).cls.numpy().tolist() == [[3, 4], [1, 2]]


def test_uuids_and_enums_are_string_ids(make):
    ids = [uuid.UUID(int=value) for value in VALUES]
    engine = make(ids[:2], MATRICES[:2])
    engine.put(ids[2], MATRICES[2])
    engine.delete(ids[0])
    engine.put(enum.Enum("Names", {"A": "a"}, type=str), MATRICES[:1])
    assert stored(engine) == {str(ids[1]): 20, str(ids[2]): 10, "a": 30}
    assert engine.rerank(MATRICES[0], ids[1:], 1).ids == [str(ids[1])]


def test_pandas(written):
    pd = need("pandas")
    frame = pd.DataFrame({"id": list("cab"), "embeddings": MATRICES})
    shuffled, named = frame.iloc[[2, 0, 1]], frame.set_index("id")
    for ids, documents in [
        (None, frame),
        (None, shuffled),
        (None, named),
        (None, named["embeddings"]),
        (named.index, named["embeddings"]),
        (shuffled["id"], shuffled["embeddings"]),
        (list(shuffled["id"]), shuffled["embeddings"]),
    ]:
        assert written(ids, documents) == {"c": 30, "a": 20, "b": 10}
    by_row = {0: 30, 1: 20, 2: 10}
    assert written(None, frame["embeddings"], counted=True) == by_row
    assert written(shuffled.index, shuffled["embeddings"]) == by_row
    for cause, ids, documents in [
        ("two ids", list("abc"), named["embeddings"]),
        ("two ids", [0, 1, 2], shuffled["embeddings"]),
        ("different pandas indexes", frame["id"], shuffled["embeddings"]),
        ("reset_index", None, shuffled["embeddings"]),
    ]:
        with pytest.raises(gdsembed.InvalidError, match=cause):
            written(ids, documents)


@pytest.mark.parametrize("form", [None, "numpy"])
def test_a_hugging_face_dataset(written, form):
    columns = {
        "id": list("cab"),
        "embeddings": [np.vstack([matrix, [[99, 99]]]) for matrix in MATRICES],
        "attention_mask": [[1, 0]] * 3,
    }
    dataset = need("datasets").Dataset.from_dict(columns).with_format(form)
    ids, tokens, mask = (dataset[name] for name in columns)
    want = {"c": 30, "a": 20, "b": 10}
    assert written(None, dataset) == written(ids, dataset) == want
    assert written(ids, tokens, mask=mask) == want
    assert written(dataset.data["id"], MATRICES) == want
    with pytest.raises(TypeError, match="import_arrow"):
        written(None, dataset.data.table)
