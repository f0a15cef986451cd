"""The rules of DLPack, as a producer and as a consumer."""

import ctypes
import gc

import gdsembed
import numpy as np
import pytest
from conftest import WIDTH, assert_same, need
from gdsembed import _tensor

HOST = 1, 0


def header(capsule):
    """Return a versioned capsule's version and flags."""
    address = _tensor._pointer_in(capsule, b"dltensor_versioned")
    version = (ctypes.c_uint32 * 2).from_address(address)
    return version[0], ctypes.c_uint64.from_address(address + 24).value


def test_max_version_chooses_the_capsule(make, documents):
    engine = make(None, documents)
    tensor = engine.read([1]).bow
    for old in (None, (0, 8)):
        assert '"dltensor"' in repr(tensor.__dlpack__(max_version=old))
    if isinstance(engine, gdsembed.Engine) or _tensor.NUMPY_HAS_VERSIONS:
        for new in ((1, 0), (7, 3)):
            assert header(tensor.__dlpack__(max_version=new)) == (1, 0)
    with pytest.raises(BufferError):
        tensor.__dlpack__(dl_device=(2, 7))
    with pytest.raises(ValueError, match="stream"):
        tensor.__dlpack__(dl_device=HOST, stream=5)


@pytest.mark.skipif(not _tensor.NUMPY_HAS_VERSIONS, reason="NumPy is older than 2.1")
def test_copy_is_honoured(make, documents):
    tensor = make(None, documents).read([1]).bow
    capsule = tensor.__dlpack__(max_version=(1, 0), dl_device=HOST, copy=True)
    assert header(capsule) == (1, _tensor.IS_COPIED)
    np.from_dlpack(tensor, device="cpu", copy=True)[:] = 0
    assert_same(tensor.numpy(), documents[1])
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(tensor, np.float32, copy=False)
    if tensor.device == "cpu":
        shared = np.from_dlpack(tensor, copy=False)
        assert shared.flags.writeable and np.shares_memory(shared, tensor.numpy())
        del tensor
        gc.collect()
        assert_same(shared, documents[1])


class Wrapped:
    """Another library's array, with NumPy's memory and flags."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **request):
        return self.array.__dlpack__(**request)


class Assignable(Wrapped):
    def __setitem__(self, place, value):
        self.array[place] = value


@pytest.mark.parametrize("kind", ["read-only", "flagged", "unassignable", "jax"])
def test_nothing_writes_into_an_immutable_array(tmp_path, documents, kind):
    values = np.zeros((1, 9, WIDTH), np.float16)
    if kind == "jax":
        jax = need("jax")
        given = values = jax.device_put(values, jax.devices("cpu")[0])
    else:
        values.flags.writeable = kind == "unassignable"
        wrap = {"read-only": np.asarray, "flagged": Assignable, "unassignable": Wrapped}
        given = wrap[kind](values)
    with gdsembed.create(tmp_path / "s", None, documents, device="cpu") as engine:
        with pytest.raises(gdsembed.InvalidError, match="in place"):
            engine.read_into([1], bow=given)
        with pytest.raises(gdsembed.InvalidError, match="in place"):
            gdsembed.update(given, np.ones((1, 1, WIDTH), np.float16))
        assert not np.asarray(values).any()
        assert gdsembed.pack(values, [2]).shape == (2, WIDTH)  # reading it is allowed

        writable = Assignable(np.zeros((len(documents[1]), WIDTH), np.float16))
        engine.read_into([1], bow=writable)
        assert_same(writable.array, documents[1])
