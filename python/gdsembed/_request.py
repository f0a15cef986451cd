"""A search or a re-rank, in the one form that every engine takes.

An option is declared here and nowhere else in Python. It travels by its name, which is
also its name in Go's `base.Options` and in the proto file.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, TypedDict

from . import _embeddings, _inputs, _metadata
from ._errors import InvalidError
from ._inputs import Array, Embeddings, IdList, Ids, Vectors
from ._metadata import Filter

AUTO_SHORTLIST = -1
CACHED_OPTIONS = 256
SCALARS = {type(None), bool, int, float, str}


def _count(value: Any, name: str) -> int:
    return _inputs.integer(value, name, least=1)


def _shortlist(value: Any, name: str) -> int:
    return AUTO_SHORTLIST if value == "auto" else _count(value, name)


def _number(value: Any, name: str) -> float:
    if not math.isfinite(value):
        raise InvalidError(f"{name} is {value}, and must be a finite number")
    return float(value)


def _recall(value: Any, name: str) -> float:
    if not value > 0:  # the library would take 0 for its default
        raise InvalidError(f"{name} is {value}, and must be from 0.9 to 1")
    return _number(value, name)


def _field(value: Any, name: str) -> str:
    if not isinstance(value, str) or not value:
        raise TypeError(f"{name} is {value!r}, and must be the name of one field")
    return str.__str__(value)


def _flag(value: Any, _: str) -> bool:
    return bool(value)


# Each type names the function that checks a value and makes it plain JSON. None is the default.
Count = Annotated[int | None, _count]
Shortlist = Annotated[int | Literal["auto"] | None, _shortlist]
Number = Annotated[float | None, _number]
Recall = Annotated[float | None, _recall]
Flag = Annotated[bool, _flag]
Field = Annotated[str | None, _field]
Fields = Annotated[bool | Iterable[str] | None, _metadata.fields]
Where = Annotated[Filter | Sequence[Filter | None] | None, _metadata.filters]


class _SharedOptions(TypedDict, total=False):
    mask: Any
    cls: Any
    cls_weight: Number
    recall: Recall
    shortlist: Shortlist
    where: Where
    min_score: Number
    group_by: Field
    group_size: Count
    metadata: Fields


class SearchOptions(_SharedOptions, total=False):
    exact: Flag
    only: IdList
    exclude: IdList


class RerankOptions(_SharedOptions, total=False):
    depth: Count
    skip_missing: Flag


class Options(NamedTuple):
    """The options that a caller gave, apart from vectors and ids. Calls share these."""

    by_name: dict[str, Any]
    json: bytes


class Request(NamedTuple):
    queries: Vectors
    options: Options
    only: Ids | None
    exclude: Ids | None
    candidates: Ids | None  # of every query, joined; None for a search
    candidate_counts: Array | None


def _checked(kind: type, /, **given: Any) -> Options:
    declared: dict[str, Any] = kind.__annotations__ | {"top_k": Count}
    by_name = {}
    for name, value in given.items():
        if name not in declared:
            raise TypeError(f"{name!r} is not one of the options {sorted(declared)}")
        if value is not None:
            by_name[name] = declared[name].__metadata__[0](value, name)
    return Options(by_name, _metadata.to_json(by_name).encode())


@lru_cache(CACHED_OPTIONS, typed=True)
def _cached(kind: type, /, **given: Any) -> Options | None:
    """Return None unless every value is a scalar, since any other may change in place."""
    return (
        _checked(kind, **given) if SCALARS >= set(map(type, given.values())) else None
    )


def _options(kind: type, given: dict[str, Any]) -> Options:
    try:
        options = _cached(kind, **given)
    except (
        TypeError
    ):  # a value that cannot be hashed, or a fault that is raised again below
        options = None
    return options or _checked(kind, **given)


# A request has its inputs on the host. It is made on the caller's thread, because they may
# still be in the making on that thread's CUDA stream.


def search(
    width: int,
    one: bool,
    tokens: Embeddings,
    /,
    mask: Any = None,
    cls: Any = None,
    only: IdList = None,
    exclude: IdList = None,
    **options: Any,
) -> Request:
    """Make the request of one query, or of a batch, for a store of a token width."""
    if options["top_k"] is None:
        raise TypeError("a search needs a top_k, and got None")
    return Request(
        _embeddings.queries(tokens, mask, cls, width, one),
        _options(SearchOptions, options),
        None if only is None else _inputs.ids(only),
        None if exclude is None else _inputs.ids(exclude),
        None,
        None,
    )


def rerank(
    width: int,
    one: bool,
    tokens: Embeddings,
    candidates: IdList | Iterable[IdList],
    /,
    mask: Any = None,
    cls: Any = None,
    **options: Any,
) -> Request:
    """`search` for a re-rank. A batch has a list of candidates for each query."""
    checked = _options(RerankOptions, options)
    ordered = "depth" in checked.by_name
    if one:
        ids = _inputs.ids(
            _inputs.in_order(candidates, "candidates") if ordered else candidates
        )
        counts = _inputs.one_length(len(ids.given))
    else:
        lists = _inputs.in_order(candidates, "the lists of candidates")
        ids, counts = _inputs.joined(_candidate_list(part, ordered) for part in lists)
    queries = _embeddings.queries(tokens, mask, cls, width, one)
    return Request(queries, checked, None, None, ids, counts)


def _candidate_list(part: IdList, ordered: bool) -> IdList:
    if _inputs.is_one_id(part):
        raise InvalidError("a batch needs a list of candidates for each query")
    return _inputs.in_order(part, "candidates") if ordered else part
