"""Tensors that cross to and from other libraries through DLPack, without a copy."""

from __future__ import annotations

import ctypes
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import _abi, _native
from ._errors import InvalidError
from ._inputs import Array, is_instance

HOST = 1  # DLPack's number for the kind of device
TYPE_NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
DLPACK_VERSION = 1, 0
READ_ONLY, IS_COPIED = 1, 2  # the flags of a versioned capsule
# NumPy's `__dlpack__` takes only `stream` before this version.
NUMPY_HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"

# Prototypes of our own, since ctypes.pythonapi's are shared with other packages.
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)


class _Versioned(ctypes.Structure):
    """DLPack's DLManagedTensorVersioned."""

    _fields_ = [
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _abi.Tensor),
    ]


@cache
def _capsule_maker() -> Any:
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_int32)
    return prototype(("gds_private_capsule", _abi.library()))


def _describe(capsule: object, writing: bool = False) -> _abi.Tensor:
    name = _name_of(capsule)
    address = _pointer_in(capsule, name)
    if name == b"dltensor_versioned":
        if writing and _Versioned.from_address(address).flags & (READ_ONLY | IS_COPIED):
            raise BufferError("it is read-only")
        address += _Versioned.tensor.offset
    described = _abi.Tensor.from_address(address)
    described.owner = capsule
    return described


class Tensor:
    """Values on the host or a GPU. Use `torch.from_dlpack(tensor)` or `tensor.numpy()`.

    The values are complete, on any stream. Their memory lasts until this and all that
    was made from it are collected, and the GPU has finished what was queued by then.
    """

    __slots__ = ("_described",)

    def __init__(self) -> None:
        raise TypeError("tensors come from calls such as Engine.read")

    _described: _abi.Tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._described.shape[: self._described.ndim])

    @property
    def dtype(self) -> str:
        """The name of the values' type, such as "float16"."""
        return f"{TYPE_NAMES[self._described.type_code]}{self._described.type_bits}"

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""
        kind, number = self.__dlpack_device__()
        return "cpu" if kind == HOST else f"cuda:{number}"

    def numpy(self) -> Array:
        """Return the memory itself on the host, and a copy from a GPU."""
        dtype = np.dtype(self.dtype)
        if self.device == "cpu" and self._described.data:
            memory = {"data": (self._described.data, False), "version": 3}
            memory |= {"shape": self.shape, "typestr": dtype.str}
            return np.asarray(SimpleNamespace(__array_interface__=memory, owner=self))
        copy = np.empty(self.shape, dtype)
        destination = copy.ctypes.data_as(ctypes.c_void_p)  # which keeps it alive
        _native.call("gds_download", self._described, destination, copy.nbytes)
        return copy

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        converts = dtype is not None and np.dtype(dtype) != self.dtype
        if copy is False and (converts or self.device != "cpu"):
            raise ValueError(f"{self} cannot become this array without a copy")
        return self.numpy().astype(dtype or self.dtype, copy=bool(copy))

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._described.device_type, self._described.device_id

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        own = self.__dlpack_device__()
        wanted = own if dl_device is None else tuple(dl_device)
        # On a GPU the values are complete, so no stream has to wait for them.
        if wanted[0] == HOST and stream not in (None, -1):
            raise ValueError(f"the host has no streams, and stream is {stream}")
        versioned = max_version is not None and max_version[0] >= DLPACK_VERSION[0]
        if wanted == own and not copy:
            return self._capsule(versioned)
        if wanted != (HOST, 0) or copy is False:
            raise BufferError(f"a tensor on {self.device} is only copied to the host")
        return _numpy_capsule(self.numpy(), versioned, copy=True)

    def _capsule(self, versioned: bool) -> Any:
        return _capsule_maker()(ctypes.addressof(self._described), versioned)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, device={self.device})"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Tensor cannot be copied or pickled: use its numpy()")


class Received(Tensor):
    """Values from a server. They need no library, so they work in a forked child."""

    __slots__ = ("_values",)

    def __init__(self, values: Array) -> None:
        self._values, self._described = values, _describe(values.__dlpack__())

    def numpy(self) -> Array:
        return self._values

    def _capsule(self, versioned: bool) -> Any:
        return _numpy_capsule(self._values, versioned, copy=False)


def _numpy_capsule(values: Array, versioned: bool, copy: bool) -> Any:
    if versioned and NUMPY_HAS_VERSIONS:
        return values.__dlpack__(max_version=DLPACK_VERSION, copy=copy)
    return (values.copy() if copy else values).__dlpack__()


def adopt(pointer: int) -> Tensor:
    """Keep a tensor from a call's results."""
    tensor = object.__new__(Tensor)
    tensor._described = _describe(_capsule_maker()(pointer, False))
    return tensor


def _is_immutable(value: Any) -> bool:
    """JAX and TensorFlow export their arrays without saying that they are read-only."""
    assignable = hasattr(value, "__setitem__") or isinstance(value, Tensor)
    return not assignable or is_instance(value, "jax", "Array")


def _export(value: Any) -> Any:
    try:
        return value.__dlpack__(max_version=DLPACK_VERSION)
    except TypeError:  # the library is older than DLPack 1.0
        return value.__dlpack__()


def borrow(value: Any, name: str, writing: bool = False) -> _abi.Tensor | None:
    """Describe the caller's tensor, whose memory the description keeps alive."""
    if value is None:
        return None
    if not hasattr(value, "__dlpack__"):
        raise TypeError(f"{name} must be an array or a tensor, not {type(value)}")
    if not writing and is_instance(value, "torch", "Tensor"):
        value = value.detach().resolve_neg()
    if isinstance(value, np.ndarray) and not writing:
        exportable = value.flags.writeable and min(value.strides, default=0) >= 0
        value = value if exportable else value.copy()
    try:
        if writing and _is_immutable(value):
            raise BufferError(f"{type(value).__module__}'s arrays are immutable")
        if getattr(value, "is_cuda", False):
            # torch exports only from the current GPU.
            import torch

            with torch.cuda.device(value.device):
                return _describe(_export(value), writing)
        return _describe(_export(value), writing)
    # It is read-only, or needs a gradient. NumPy 1.23 says so with a TypeError.
    except (BufferError, TypeError) as error:
        raise InvalidError(f"{name} cannot be used in place: {error}") from None
