"""Embeddings and ids in the forms that people hold them."""

import numpy as np
import pytest
from conftest import WIDTH, assert_same


def padded_batch(documents, left, filler):
    longest = max(map(len, documents))
    batch = np.full((len(documents), longest, WIDTH), filler, np.float32)
    mask = np.zeros(batch.shape[:2], np.int64)
    for i, document in enumerate(documents):
        rows = slice(longest - len(document), None) if left else slice(len(document))
        batch[i, rows], mask[i, rows] = document, 1
    return batch, mask


@pytest.mark.parametrize("left", [False, True])
def test_padded_batches(engine, documents, left):
    want = documents[10:15]
    zeroed, mask = padded_batch(want, left, 0)
    noisy, _ = padded_batch(want, left, np.nan)
    searched = [list(hits) for hits in engine.search_batch(want)]
    for tokens, given_mask in [
        (zeroed, None),
        (noisy, mask),
        (noisy, mask.astype(bool).tolist()),
        (list(noisy), list(mask)),
        ([zeroed[:2], zeroed[2:]], None),
        ([noisy[:2], noisy[2:]], [mask[:2], mask[2:]]),
        ({"token_embeddings": noisy, "attention_mask": mask}, None),
    ]:
        engine.put(range(5), tokens, mask=given_mask)
        assert_same(engine.read(range(5)).documents(), want)
        engine.put(range(5), documents[:5])
        assert [
            list(h) for h in engine.search_batch(tokens, mask=given_mask)
        ] == searched
    assert list(engine.search(noisy[0], mask=mask[0])) == searched[0]
    for wrong in (mask[:4], mask[:, 1:], mask * 2, mask.sum(axis=1)):
        with pytest.raises(ValueError, match="mask"):
            engine.put(range(5), noisy, mask=wrong)


def test_types_and_strides(engine, documents):
    tokens = documents[7]
    from_parquet = np.empty(len(tokens), object)
    from_parquet[:] = list(tokens)
    want = list(engine.search(tokens))
    for form in (
        tokens.astype(np.float64),
        tokens.astype(">f2"),
        tokens.astype(">f4"),
        np.asfortranarray(tokens),
        tokens[::-1].copy()[::-1],
        np.repeat(tokens, 2, axis=1)[:, ::2],
        tokens.tolist(),
        list(tokens),
        from_parquet,
    ):
        assert list(engine.search(form)) == want
        engine.put([100], [form])
        assert_same(engine.read([100]).documents(), [tokens])
        engine.delete([100])
    assert list(engine.search([tokens])) == list(engine.search(tokens[None])) == want


def test_float64_is_rounded_once(engine):
    just_over_a_tie = np.full((1, WIDTH), 1 + 2.0**-11 + 2.0**-40)
    engine.put([0, 1], [just_over_a_tie, np.ones((1, WIDTH), np.float32)])
    assert engine.read([0]).bow.numpy()[0, 0] == 1 + 2.0**-10


def test_forms_of_ids(engine, documents):
    for ids in (
        (4, 2),
        iter([4, 2]),
        np.array([4, 2], np.uint8),
        np.array([4, 2], ">i8"),
        np.array([4, 9, 2])[::2],
        np.array(["4", "2"]),
        np.array(["4", 2], object),
        [np.int32(4), np.int64(2)],
        {4: "a", 2: "b"}.keys(),
    ):
        assert_same(engine.read(ids).documents(), [documents[4], documents[2]])
    for id in (12, "12", np.int64(12)):
        assert_same(engine.read(id).documents(), [documents[12]])
