"""Moving rows between packed and padded layouts, on the device where they are.

Values may be of any type of 2, 4 or 8 bytes. A call first waits for the work that is
queued on the tensors' GPU, and has finished its own when it returns.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from . import _abi, _native
from ._errors import InvalidError
from ._inputs import integer, integers
from ._native import call
from ._tensor import Tensor, adopt, borrow


def _new_tensor(state: _abi.Call) -> Tensor:
    return adopt(state.bow)


def _lengths(given: Any) -> _abi.Buffer:
    lengths = integers(given, "lengths", np.int32)
    if lengths.ndim != 1:
        raise InvalidError(f"lengths must be one list, and have shape {lengths.shape}")
    return _native.buffer(lengths)


def pack(padded: Any, lengths: Any) -> Tensor:
    """Return the first `lengths[n]` rows of each matrix of [N, T, V], as [rows, V]."""
    source = borrow(padded, "padded")
    return call("gds_pack", source, _lengths(lengths), result=_new_tensor)


def pad(packed: Any, lengths: Any, pad_to: int | None = None) -> Tensor:
    """The inverse of `pack`: [N, T, V] with zeros, where T is `pad_to` or the longest."""
    rows = 0 if pad_to is None else integer(pad_to, "pad_to", least=1)
    source = borrow(packed, "packed")
    return call("gds_pad", source, _lengths(lengths), rows, result=_new_tensor)


def update(resident: Any, rows: Any, start: int = 0, *, indices: Any = None) -> None:
    """Write [N, S, V] rows into [N, T, V] in place: from `start`, or at [N, S] indices."""
    places = None
    if indices is not None:
        places = _native.buffer(integers(indices, "indices", np.int64))
    tensors = borrow(resident, "resident", writing=True), borrow(rows, "rows")
    call("gds_update", *tensors, integer(start, "start"), places)
