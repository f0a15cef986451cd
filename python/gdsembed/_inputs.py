"""Ids and embeddings as people hold them, made into flat arrays on the host."""

from __future__ import annotations

import operator
import sys
from array import array as packed_numbers
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from ._errors import InvalidError

Array = np.ndarray[Any, np.dtype[Any]]
Id = int | str
# A NumPy array, a torch tensor, or nested lists. Or, for several, an iterable of those.
Embeddings = Any

# The keys of encoders' outputs. PyLate's "masks" also leaves out punctuation.
TOKEN_KEYS = ("token_embeddings", "embeddings")
MASK_KEYS = ("masks", "attention_mask")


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


class Entry(NamedTuple):
    """One query or document."""

    cls: Array | None
    tokens: Array | None


def integer(value: Any, name: str, least: int = 0) -> int:
    """Check a number that ctypes would otherwise wrap round."""
    number = operator.index(value)
    if not least <= number < 2**63:
        raise InvalidError(f"{name} is {number}, and must be from {least} to 2**63 - 1")
    return number


def to_numpy(value: Any) -> Array:
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        if value.is_floating_point() and value.dtype not in (torch.half, torch.double):
            value = value.float()  # NumPy has neither bfloat16 nor float8
        return np.asarray(value.numpy(force=True))
    if hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):  # CuPy
        return np.asarray(value.get())
    if isinstance(value, np.ndarray):  # of rows, as pandas reads them from Parquet
        value = value.tolist()
    if isinstance(value, list | tuple) and value and _is_array(value[0]):
        value = [to_numpy(row) for row in value]
    return np.asarray(value)


def _is_array(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return bool(value.dtype != object)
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


def is_one_id(value: Any) -> bool:
    return isinstance(value, str | int | np.generic) or getattr(value, "ndim", 1) == 0


def ids(given: Any) -> Ids:
    """Take one id, or any collection of them."""
    if type(given) is list and given and type(given[0]) is int:
        with suppress(TypeError, OverflowError):  # for the slow way to explain
            given = np.frombuffer(packed_numbers("q", given), np.int64)
    if type(given) is np.ndarray and given.dtype == np.int64 and given.ndim == 1:
        return Ids(given, np.ascontiguousarray(given))
    if isinstance(given, bytes):
        raise TypeError("an id is an integer or a str, not bytes")
    if (
        not _is_array(given)
        or isinstance(given, np.ndarray)
        and given.dtype.kind in "UT"
    ):
        given = [given] if is_one_id(given) else list(given)
        if any(issubclass(kind, str) for kind in set(map(type, given))):
            return _string_ids(given)
    numbers = integers(given, "ids that are not strings", np.int64)
    if numbers.ndim != 1:
        raise InvalidError(f"ids must be one list, and have shape {numbers.shape}")
    return Ids(numbers, numbers)


def _string_ids(given: list[Any]) -> Ids:
    names = [str(id if isinstance(id, str) else operator.index(id)) for id in given]
    text = "\0".join(names) + "\0"
    if text.count("\0") != len(names):
        raise InvalidError("an id has a null character")
    return Ids(names, np.frombuffer(text.encode(), np.uint8))


def joined(lists: list[Ids]) -> tuple[Ids, Array]:
    """Return several lists of ids as one, and their lengths."""
    lengths = np.array([len(part.given) for part in lists], np.int32)
    if len(lists) == 1:
        return lists[0], lengths
    if any(part.strings for part in lists):
        return ids([id for part in lists for id in part.given]), lengths
    return ids(np.concatenate([part.flat for part in lists] or [np.empty(0)])), lengths


def _floats(value: Any, name: str) -> Array:
    array = to_numpy(value)
    kind = array.dtype.kind
    if kind == "V" and "float" in array.dtype.name:  # such as ml_dtypes' bfloat16
        return array.astype(np.float32)
    # Plain integers are what [[1, 0]] gives. Bytes are another library's quantised codes.
    if kind != "f" and not (kind == "i" and array.itemsize > 1):
        raise TypeError(f"{name} must be floating-point, not {array.dtype}")
    return array


def _first_key(output: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((output[key] for key in keys if key in output), None)


def _matrices(embeddings: Embeddings, nested: bool) -> Iterator[tuple[Array, bool]]:
    """Yield each matrix of tokens, and whether it comes from a padded batch."""
    if isinstance(embeddings, Mapping):
        tokens = _first_key(embeddings, TOKEN_KEYS)
        if tokens is None:
            raise InvalidError(f"a mapping of embeddings needs a key of {TOKEN_KEYS}")
        mask = _first_key(embeddings, MASK_KEYS)
        yield from zip(_token_matrices(tokens, mask, nested), repeat(False))
    elif isinstance(embeddings, str | bytes):
        raise TypeError("got text where embeddings are expected: encode it first")
    elif nested or _is_array(embeddings):
        array = _floats(embeddings, "token vectors")
        if array.ndim == 3:
            yield from zip(array, repeat(True))
        elif nested and array.ndim == 2:
            yield array, False
        elif nested and array.shape == (0,):
            yield array.reshape(0, 0), False
        else:
            wanted = "[tokens, width]" if nested else "a list of [tokens, width] arrays"
            raise InvalidError(
                f"expected {wanted} or a padded [count, tokens, width] batch, and got"
                f" shape {array.shape}"
            )
    else:
        for item in embeddings:
            yield from _matrices(item, nested=True)


def _rows(values: Any) -> Iterator[Array]:
    """Yield the vectors of an array, or of an iterable of vectors and batches."""
    if isinstance(values, list | tuple) and values and np.isscalar(values[0]):
        values = np.asarray(values)
    for part in [values] if _is_array(values) else values:
        array = np.atleast_2d(to_numpy(part))
        if array.ndim != 2:
            raise InvalidError(f"expected a row for each, and got shape {array.shape}")
        yield from array


def paired(left: Iterable[Any], right: Iterable[Any], names: str) -> Iterator[Any]:
    """A strict zip that says what differs."""
    rest, end = iter(right), object()
    count = 0
    for count, item in enumerate(left, 1):
        if (other := next(rest, end)) is end:
            raise InvalidError(
                f"{names} differ in number: the latter end at {count - 1}"
            )
        yield item, other
    if next(rest, end) is not end:
        raise InvalidError(f"{names} differ in number: the former end at {count}")


def _token_matrices(embeddings: Embeddings, mask: Any, one: bool) -> Iterator[Array]:
    matrices = _matrices(embeddings, nested=one)
    if mask is None:
        # ColPali and PyLate pad with rows of zeros, on either side.
        for matrix, padded in matrices:
            yield matrix[matrix.any(axis=1)] if padded else matrix
        return
    for (matrix, _), keep in paired(matrices, _rows(mask), "embeddings and masks"):
        if len(keep) != len(matrix) or not ((keep == 0) | (keep == 1)).all():
            raise InvalidError(
                f"a mask needs a 0 or a 1 for each of {len(matrix)} tokens: got {keep}"
            )
        yield matrix[keep.astype(bool)]


def entries(
    tokens: Embeddings, mask: Any, cls: Any, one: bool = False
) -> Iterator[Entry]:
    """Yield queries or documents. With `one`, `tokens` may be a bare matrix."""
    if tokens is None and cls is None:
        raise InvalidError("there are neither token vectors nor CLS vectors")
    if cls is None:
        return (Entry(None, matrix) for matrix in _token_matrices(tokens, mask, one))
    vectors = (_floats(row, "CLS vectors") for row in _rows(cls))
    if tokens is None:
        return (Entry(vector, None) for vector in vectors)
    pairs = paired(vectors, _token_matrices(tokens, mask, one), "CLS and token vectors")
    return map(Entry._make, pairs)


def _stacked(parts: list[Array], width: int, stored: bool) -> Array:
    widths = {part.shape[1] for part in parts} - {0}
    if len(widths) > 1:
        raise InvalidError(f"the vectors have different widths: {sorted(widths)}")
    parts = [part for part in parts if len(part)]
    if not parts:
        return np.empty((0, max(widths, default=width)), np.float16)
    with np.errstate(over="ignore"):  # the library names what is not finite
        if stored:  # going through float32 would round twice
            parts = [p.astype(np.float16) if p.itemsize > 4 else p for p in parts]
        dtype = np.float16 if all(p.dtype == np.float16 for p in parts) else np.float32
        return np.ascontiguousarray(np.concatenate(parts, dtype=dtype))


def flatten(given: Iterable[Entry], width: int, stored: bool = False) -> Vectors:
    """Join entries. `width` is that of the store's tokens, for entries without any."""
    given = list(given)
    vectors = [entry.cls[None] for entry in given if entry.cls is not None]
    matrices = [entry.tokens for entry in given if entry.tokens is not None]
    return Vectors(
        _stacked(vectors, 0, stored) if vectors else None,
        _stacked(matrices, width, stored) if matrices else None,
        np.array([len(matrix) for matrix in matrices], np.int32),
    )


def query(tokens: Embeddings, mask: Any, cls: Any, width: int) -> Vectors:
    if mask is None and cls is None and getattr(tokens, "ndim", 0) == 2:
        rows = to_numpy(tokens)
        if rows.dtype in (
            np.float32,
            np.float16,
        ):  # the usual query, in a third of the time
            lengths = np.array([len(rows)], np.int32)
            return Vectors(None, np.ascontiguousarray(rows), lengths)
    given = list(entries(tokens, mask, cls, one=True))
    if len(given) != 1:
        raise InvalidError(f"got {len(given)} queries: use the call's batch form")
    return flatten(given, width)


def documents(
    names: Any, tokens: Embeddings, mask: Any, cls: Any, width: int
) -> tuple[Ids, Vectors]:
    given = entries(tokens, mask, cls, one=is_one_id(names))
    return ids(names), flatten(given, width, stored=True)
