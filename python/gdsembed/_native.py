"""Calls into the library, which release the GIL and can be interrupted."""

from __future__ import annotations

import ctypes
import json
import os
import threading
import warnings
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from typing import Any, NoReturn, TypeVar

import numpy as np

from . import _abi
from ._errors import BY_CLASS, Error, InvalidError, StoreWarning, exception
from ._inputs import Array, Ids, Vectors

T = TypeVar("T")
Path = str | os.PathLike[str]
Progress = Callable[[int, int], object]

# How often a long call comes back to Python, for signals, progress and cancelling.
POLL_MS = 50
FOR_EVER = -1
# The most documents that a brief call reads.
BRIEF_DOCUMENTS = 2048

# Set where asyncio may cancel the call that a thread is making.
cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)

# The arguments of each call that may still be running. If a second Ctrl-C cuts the
# cleaning up short, they leak instead of being freed under the library.
_in_use: dict[int, object] = {}


def _nothing(_: _abi.Call) -> None:
    return None


def _fail(status: int, message: bytes, errno: int) -> NoReturn:
    _abi.library()  # which raises ForkedError, if that is the cause
    error_class = list(BY_CLASS)[status - _abi.FIRST_ERROR]
    raise exception(error_class, message.decode(errors="replace"), errno)


@cache
def query_function() -> Callable[..., tuple[Any, ...]]:
    """Return the built-in function of capi/cpython_query.c, which lists its arguments."""
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_ulong)
    make: Any = prototype(("gds_private_query_function", _abi.library()))
    return make(_fail, threading.main_thread().ident)  # type: ignore[no-any-return]


def call(
    function: str,
    *arguments: object,
    result: Callable[[_abi.Call], T] = _nothing,  # type: ignore[assignment]
    progress: Progress | None = None,
    brief: bool = False,
) -> T:
    """Call a function, and return what `result` copies out of its results.

    A call that can be interrupted runs on another thread, and the two wake-ups take about
    0.1 ms. So a `brief` call, which takes milliseconds, runs to its end on this thread.
    While other calls are running it does not, since Go switches faster between its own threads.
    """
    library = _abi.library()
    state = _abi.Call(FOR_EVER if brief and not _in_use else POLL_MS)
    _in_use[id(state)] = state, arguments
    try:
        status = getattr(library, function)(state, *arguments)
        while status == _abi.PENDING:
            if (event := cancelled.get()) and event.is_set():
                raise Error("the call was cancelled")
            if progress and state.total:
                progress(state.done, state.total)
            status = library.gds_wait(state)
        if state.warnings:
            warnings.warn(state.warnings.decode(errors="replace"), StoreWarning, 3)
        if status != _abi.OK:
            _fail(status, state.message, state.error_number)
        return result(state)
    finally:
        library.gds_end(state)
        del _in_use[id(state)]


class Handle:
    """One of the library's objects. It is closed when it is collected, or at exit."""

    def __init__(self, state: _abi.Call) -> None:
        self.number: int = state.handle
        self._as_parameter_ = ctypes.c_uint64(state.handle)
        self._finalizer = weakref.finalize(self, _close, state.handle)

    def close(self) -> None:
        self._finalizer.detach()
        _close(self.number)

    def __reduce__(self) -> str:
        raise TypeError("an engine cannot be copied: open the store in each process")


def _close(handle: int) -> None:
    if not _abi.forked():
        call("gds_close", handle)


# Each description has an `owner`, which keeps the memory that it points to alive.


def _span(array: Array) -> tuple[int, int]:
    return array.ctypes.data, array.nbytes


def buffer(array: Array) -> _abi.Buffer:
    described = _abi.Buffer(*_span(array))
    described.owner = array
    return described


def ids(given: Ids) -> _abi.Ids:
    described = _abi.Ids(*_span(given.flat), given.strings)
    described.owner = given
    return described


def vectors(given: Vectors) -> _abi.Vectors:
    cls, bow, lengths = given
    described = _abi.Vectors(*_matrix(cls), *_matrix(bow), *_span(lengths))
    described.owner = given
    return described


def _matrix(rows: Array | None) -> tuple[int, int, int, bool]:
    if rows is None:
        return 0, 0, 0, False
    return *_span(rows), rows.shape[1], rows.itemsize == 2


def path(given: Path) -> bytes:
    encoded = os.fsencode(given)
    if b"\0" in encoded:
        raise InvalidError(f"the path {given!r} has a null byte")
    return encoded


def options(**given: object) -> bytes:
    return json.dumps(given, default=lambda value: np.asarray(value).tolist()).encode()


def copied(results: _abi.Buffer) -> bytearray:
    return bytearray(ctypes.string_at(results.data, results.bytes))


def array(results: _abi.Buffer, dtype: type[np.generic]) -> Array:
    return np.frombuffer(copied(results), dtype)


def found_ids(state: _abi.Call) -> bytearray | str:
    """Copy the ids of a result, in the form that `query_function` gives them."""
    found = copied(_abi.Buffer(state.ids.data, state.ids.bytes))
    return found.decode() if state.ids.strings else found


def lines(texts: list[str]) -> bytes:
    return "\n".join([*texts, ""]).encode()


def flags(state: _abi.Call) -> Array:
    return array(state.flags, np.bool_)


def lengths(state: _abi.Call) -> Array:
    return array(state.lengths, np.int32)


def parsed(state: _abi.Call) -> dict[str, Any]:
    return dict(json.loads(state.json))
