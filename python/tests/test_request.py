"""What every engine is handed for a search or a re-rank."""

import gc
import json
import sys

import numpy as np
import pytest
from gdsembed import InvalidError, _request

QUERY = np.ones((3, 4), np.float32)


def options(**given):
    made = _request.rerank(4, True, QUERY, [1], **given).options
    assert json.loads(made.json) == made.by_name
    return made.by_name


def test_only_given_options_travel_as_plain_values():
    assert options(top_k=None, depth=None) == {}
    given = options(top_k=np.int8(3), shortlist="auto", cls_weight=np.float32(0))
    assert given == {"top_k": 3, "shortlist": -1, "cls_weight": 0.0}
    with pytest.raises(InvalidError, match="cls_weight"):
        options(cls_weight=np.nan)
    with pytest.raises(TypeError, match="'exact' is not one of"):
        options(exact=True)


def test_cached_options_are_never_stale():
    class Changing:
        def __index__(self):
            return self.value

    depth = Changing()
    for depth.value in (1, 2):
        assert options(depth=depth) == {"depth": depth.value}
    assert options(depth=1) is options(depth=1)
    with pytest.raises(TypeError):
        options(depth=1.0)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_contiguous_buffers_are_not_copied(dtype):
    query, candidates = QUERY.astype(dtype), np.arange(5)
    request = _request.rerank(4, True, query, candidates)
    assert request.queries.bow is query and request.candidates.flat is candidates


def test_a_search_makes_few_calls(engine, documents):
    """Each call costs microseconds when the search has swept the processor's caches."""
    engine.search(documents[0])
    calls = []

    def note(frame, event, function):
        if event in ("call", "c_call"):
            calls.append(function.__name__ if function else frame.f_code.co_name)

    gc.disable()  # a collection would run other code
    sys.setprofile(note)
    engine.search(documents[0])
    sys.setprofile(None)
    gc.enable()
    assert calls.count("query") == 1 and len(calls) <= 22, calls


def test_queries_keep_no_references(engine, documents):
    query, ids = documents[0], np.arange(3)
    before = sys.getrefcount(query), sys.getrefcount(ids)
    hits = engine.search(query, only=ids)
    with pytest.raises(KeyError):
        engine.rerank(query, ids + 100)
    assert (sys.getrefcount(query), sys.getrefcount(ids)) == before
    hits.scores[:] = 0  # the arrays are the caller's own
    assert engine.search(query, only=ids).scores.all()
