"""The types and functions of gdsembed.h, for ctypes."""

import ctypes
import os
from ctypes import (
    POINTER,
    Structure,
    c_char_p,
    c_float,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint64,
    c_void_p,
)
from typing import Any

from ._errors import Error, ForkedError

VERSION = 1
OK, PENDING, FIRST_ERROR = range(3)
READ_PACKED, READ_PADDED, READ_NO_EVICT, READ_CACHE_LOOKUP, READ_CACHE_QUERY = range(5)
PATH = os.path.join(os.path.dirname(__file__), "libgdsembed.so")


class Buffer(Structure):
    _fields_ = [("data", c_void_p), ("bytes", c_int64)]


# Ids and Vectors spell out the fields of their inner structs, since nesting is slow in ctypes.


class Ids(Structure):
    _fields_ = [("data", c_void_p), ("bytes", c_int64), ("strings", c_int32)]


class Vectors(Structure):
    _fields_ = [
        ("cls_data", c_void_p),
        ("cls_bytes", c_int64),
        ("cls_width", c_int32),
        ("cls_half", c_int32),
        ("bow_data", c_void_p),
        ("bow_bytes", c_int64),
        ("bow_width", c_int32),
        ("bow_half", c_int32),
        ("lengths_data", c_void_p),
        ("lengths_bytes", c_int64),
    ]


class Tensor(Structure):
    _fields_ = [
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("type_code", c_uint8),
        ("type_bits", c_uint8),
        ("type_lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    ]


class Call(Structure):
    _fields_ = [
        ("wait_ms", c_int32),
        ("error_number", c_int32),
        ("message", c_char_p),
        ("warnings", c_char_p),
        ("done", c_int64),
        ("total", c_int64),
        ("handle", c_uint64),
        ("json", c_char_p),
        ("ids", Ids),
        ("lengths", Buffer),
        ("scores", Buffer),
        ("flags", Buffer),
        ("cls", c_void_p),
        ("bow", c_void_p),
        ("running", c_uint64),
    ]


_handle, _text, _flag = c_uint64, c_char_p, c_int32
_buffer, _ids, _vectors = POINTER(Buffer), POINTER(Ids), POINTER(Vectors)
_tensor = POINTER(Tensor)

# Each function's arguments after the call. Queries go through `_native.query_function`.
SIGNATURES: dict[str, list[Any]] = {
    "gds_wait": [],
    "gds_end": [],
    "gds_open": [_text, _text],
    "gds_close": [_handle],
    "gds_info": [_handle],
    "gds_stats": [_handle],
    "gds_measure_recall": [_handle, _vectors, _text, _ids, _ids],
    "gds_explain": [_handle, _vectors, _ids],
    "gds_prefetch_query": [_handle, _vectors, _text],
    "gds_prefetch_add": [_handle, _ids],
    "gds_prefetch_finish": [_handle, _ids],
    "gds_read": [_handle, _ids, c_int32],
    "gds_lengths": [_handle, _ids],
    "gds_contains": [_handle, _ids],
    "gds_metadata": [_handle, _ids, _text],
    "gds_list": [_handle, _text],
    "gds_read_into": [_handle, _ids, _tensor, _tensor],
    "gds_pack": [_tensor, _buffer],
    "gds_pad": [_tensor, _buffer, c_int64],
    "gds_update": [_tensor, _tensor, c_int64, _buffer],
    "gds_download": [_tensor, c_void_p, c_int64],
    "gds_create": [_text, _text],
    "gds_write_with": [_handle, _ids, _vectors, _text],
    "gds_commit": [_handle],
    "gds_remove": [_text],
    "gds_put_with": [_handle, _ids, _vectors, _text, _text],
    "gds_delete_where": [_handle, _text],
    "gds_update_metadata": [_handle, _ids, _text],
    "gds_delete": [_handle, _ids, _flag],
    "gds_refresh": [_handle],
    "gds_compact": [_handle, _text],
    "gds_build_sketch": [_handle, _vectors, _text],
    "gds_snapshot": [_handle, _text],
    "gds_cache_resize": [_handle, c_int64],
    "gds_cache_clear": [_handle],
    "gds_cache_set_auto_bypass": [_handle, _flag],
    "gds_cache_reset_bypass": [_handle],
    "gds_cache_contains": [_handle, _ids],
    "gds_cache_invalidate": [_handle, _ids],
    "gds_cache_prefill": [_handle, _ids, _vectors, _flag],
    "gds_cache_replace": [_handle, _ids, _vectors],
    "gds_cache_apply_gradient": [_handle, _ids, _tensor, _tensor, c_float, _flag],
}

_library: ctypes.CDLL | None = None
_loaded_by = 0  # a process id


def forked() -> bool:
    return _loaded_by not in (0, os.getpid())


def library() -> ctypes.CDLL:
    """Load the library at its first use. Its threads would not survive a later fork."""
    global _library, _loaded_by
    if forked():
        raise ForkedError(
            "gdsembed was used before this process was forked, and cannot work in it:"
            " open engines only after the fork, or start workers with 'spawn'"
        )
    if _library is None:
        _loaded_by = os.getpid()
        loaded = ctypes.CDLL(PATH)
        if loaded.gds_abi_version() != VERSION:
            raise Error(f"{PATH} is from another release: install gdsembed again")
        for name, arguments in SIGNATURES.items():
            getattr(loaded, name).argtypes = [POINTER(Call), *arguments]
        _library = loaded
    return _library
