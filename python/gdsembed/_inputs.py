"""Numbers, arrays and ids as people hold them, made into flat arrays on the host."""

from __future__ import annotations

import operator
import sys
from array import array as packed_numbers
from collections.abc import Iterable, Iterator, KeysView, Sequence
from collections.abc import Set as AbstractSet
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ._errors import InvalidError

Array = np.ndarray[Any, np.dtype[Any]]
Id = int | str
# One id, or a list, array, tensor, column or iterator of ids.
IdList = Any
# A NumPy array, a torch tensor, or nested lists. For several items, also an iterable of arrays
# or tensors.
Embeddings = Any

# The keys under which an encoder's output, or a record, has its token vectors.
TOKEN_KEYS = ("token_embeddings", "embeddings", "bow")

_SET_ITERATOR: type = type(iter(set[Id]()))


class Ids(NamedTuple):
    given: Array | list[str]
    flat: Array  # int64, or the bytes of strings that each end with a zero

    @property
    def strings(self) -> bool:
        return isinstance(self.given, list)


class Vectors(NamedTuple):
    cls: Array | None
    bow: Array | None
    lengths: Array  # empty without a bow

    @property
    def size(self) -> int:
        return len(self.lengths if self.cls is None else self.cls)


def integer(value: Any, name: str, least: int = 0) -> int:
    """Check a number that ctypes would otherwise wrap round."""
    number = operator.index(value)
    if not least <= number < 2**63:
        raise InvalidError(f"{name} is {number}, and must be from {least} to 2**63 - 1")
    return number


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` for a class of a library that the program may not have imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def to_numpy(value: Any) -> Array:
    if type(value) is np.ndarray and value.dtype != object:
        return value
    if is_instance(value, "torch", "Tensor"):
        if value.is_floating_point() and str(value.dtype) not in _NUMPY_FLOATS:
            value = value.float()
        return np.asarray(value.numpy(force=True))
    if is_instance(value, "cupy", "ndarray"):
        return np.asarray(value.get())
    if is_instance(value, "numpy.ma", "MaskedArray") and np.ma.is_masked(value):
        raise InvalidError(
            "got a masked array: give its `data`, and a `mask=` of 0 and 1"
        )
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()  # rows, as pandas reads them from Parquet
    if isinstance(value, list | tuple) and value and is_array(value[0]):
        value = [to_numpy(row) for row in value]
    return np.asarray(value)


_NUMPY_FLOATS = "torch.float16", "torch.float32", "torch.float64"


def is_array(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return bool(value.dtype != object)
    if isinstance(value, np.generic):  # since NumPy 2.6, scalars have __dlpack__ too
        return False
    return hasattr(value, "__dlpack__") and hasattr(value, "shape")


def integers(value: Any, name: str, dtype: type[np.signedinteger[Any]]) -> Array:
    numbers = to_numpy(value)
    if numbers.size and numbers.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers of 64 bits, not {numbers.dtype}")
    if numbers.size and not np.can_cast(numbers.dtype, dtype):
        limits = np.iinfo(dtype)
        if int(numbers.min()) < limits.min or int(numbers.max()) > limits.max:
            raise InvalidError(f"{name} must be within ±{limits.max}")
    return np.ascontiguousarray(numbers, dtype)


@lru_cache(1024)
def one_length(length: int) -> Array:
    """Return a read-only int32 array of one number. Looking it up is faster than making it."""
    return np.frombuffer(np.int32(length).tobytes(), np.int32)


def in_order(values: Any, name: str) -> Any:
    """Return values whose order matters, unless they are a set, which has no order."""
    is_set = isinstance(values, AbstractSet) and not isinstance(
        values, KeysView | Sequence
    )
    if is_set and len(values) > 1 or isinstance(values, _SET_ITERATOR):
        raise InvalidError(
            f"{name} are a set, and their order matters here: give a list"
        )
    return values


def paired(
    left: Iterable[Any], right: Iterable[Any], left_name: str, right_name: str
) -> Iterator[Any]:
    """Zip two iterables, and raise an error that names the shorter if their lengths differ."""
    mismatch = f"{left_name} and {right_name} differ in number"
    rest, end = iter(right), object()
    count = 0
    for count, item in enumerate(left, 1):
        if (other := next(rest, end)) is end:
            raise InvalidError(
                f"{mismatch}: the {right_name} run out after {count - 1}"
            )
        yield item, other
    if next(rest, end) is not end:
        raise InvalidError(f"{mismatch}: the {left_name} run out after {count}")


def is_one_id(value: Any) -> bool:
    return (
        isinstance(value, str | bytes | int | np.generic)
        or getattr(value, "ndim", 1) == 0
        or is_instance(value, "uuid", "UUID")
    )


def _one_id(value: Any) -> Id:
    if hasattr(value, "as_py"):  # an element of an Arrow column
        value = value.as_py()
    elif is_array(value) and value.ndim:
        raise InvalidError(f"ids must be one list, and one has shape {value.shape}")
    elif hasattr(value, "item"):
        value = value.item()
    if isinstance(value, str):
        return str.__str__(value)  # the value of an enum's member, and not its name
    if is_instance(value, "uuid", "UUID"):
        return str(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(
            f"ids are integers, strings or UUIDs, not {type(value).__name__}"
        )
    return operator.index(value)


def each_id(given: IdList) -> Iterator[Id]:
    """Yield plain ids. Each is read at once, since an iterator may reuse its memory."""
    if is_one_id(given):
        given = [given]
    elif is_array(given):
        given = to_numpy(given)
    return (id if type(id) in (int, str) else _one_id(id) for id in given)


def ids(given: IdList) -> Ids:
    """Take one id, or any collection of ids. An int64 array is not copied."""
    if type(given) is list and given and type(given[0]) is int:
        with suppress(TypeError, OverflowError):  # the slow way explains the fault
            given = np.frombuffer(packed_numbers("q", given), np.int64)
    if type(given) is np.ndarray and given.dtype == np.int64 and given.ndim == 1:
        return Ids(given, np.ascontiguousarray(given))
    if is_array(given) or is_instance(given, "pandas", "Series"):
        given = to_numpy(given)
    if not is_array(given) or given.dtype.kind in "UT":
        given, kinds = _listed(given)
        if str in kinds:
            return _string_ids(list(map(str, given)))
    numbers = integers(given, "ids that are not strings", np.int64)
    if numbers.ndim != 1:
        raise InvalidError(f"ids must be one list, and have shape {numbers.shape}")
    return Ids(numbers, numbers)


def _listed(given: IdList) -> tuple[list[Any], set[type]]:
    """Return ids as a list, with their types. Plain ids need no call for each."""
    if type(given) in (list, tuple, range, set, frozenset):
        kinds = set(map(type, given))
        if kinds <= {int, str, np.int64, np.int32}:
            return list(given), kinds
    listed = list(each_id(given))
    return listed, set(map(type, listed))


def _string_ids(names: list[str]) -> Ids:
    text = "\0".join(names) + "\0"
    if text.count("\0") != len(names):
        raise InvalidError("an id has a null character")
    return Ids(names, np.frombuffer(text.encode(), np.uint8))


def joined(lists: Iterable[IdList]) -> tuple[Ids, Array]:
    """Return several lists of ids as one, and the length of each list."""
    # Each is copied at once, since an iterator may fill the same array again.
    parts: list[Any] = [ids(part).given.copy() for part in lists]
    lengths = np.array([len(part) for part in parts], np.int32)
    if list in map(type, parts):
        return ids([id for part in parts for id in part]), lengths
    return ids(np.concatenate(parts or [np.empty(0)])), lengths
