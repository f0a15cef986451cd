"""The exceptions. Most also derive from the built-in exception that Python would raise."""

from errno import ENOSPC


class Error(Exception):
    """Any of gdsembed's exceptions. Other failures of the system are plain OSErrors."""


class InvalidError(Error, ValueError):
    """An argument breaks a rule or a limit. Nothing was changed."""


class WrongModelError(InvalidError):
    """The store does not record the model that was named."""


class NotFoundError(Error, KeyError):
    """The store has no document with an id."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes


class NotCachedError(Error, KeyError):
    """A strict call on the cache met a document that is not cached."""

    __str__ = Exception.__str__


class ClosedError(Error, ValueError):
    """The engine or the prefetch has been closed."""


class CorruptError(Error, OSError):
    """A file of the store is damaged. Other documents can still be read."""


class TimedOutError(Error, TimeoutError):
    """The disk or the server did not answer in time."""


class LockedError(Error, OSError):
    """Another writer held the store for longer than `write_wait`."""


class DiskFullError(Error, OSError):
    """The disk has no room for the write, and nothing was changed. Deletes still work."""


class StoreExistsError(Error, FileExistsError):
    """The path for a new store is taken."""


class NotStoreError(Error, FileNotFoundError):
    """There is no store at the path, or no collection of that name."""


class ReplacedError(Error, OSError):
    """Another store has taken the path. Open a new engine."""


class VersionError(Error, OSError):
    """A later release wrote the store."""


class DeviceError(Error, RuntimeError):
    """The GPU is missing, or has failed."""


class OutOfMemoryError(Error, MemoryError):
    """The GPU or the kernel refused memory."""


class ForkedError(Error, RuntimeError):
    """The process was forked after its parent had used gdsembed."""


class BusyError(Error, ConnectionError):
    """The server has too much to do, and did nothing. Try again."""


class AccessError(Error, PermissionError):
    """The server refused the token, or does not allow the call."""


class StoreWarning(UserWarning):
    """A fault that did not stop a write, or a recall that is poor."""


# By the name of each class of error, in the order of gdsembed.h from GDS_INVALID on.
BY_CLASS: dict[str, type[Exception]] = {
    "invalid": InvalidError,
    "not_found": NotFoundError,
    "not_cached": NotCachedError,
    "corrupt": CorruptError,
    "closed": ClosedError,
    "timeout": TimedOutError,
    "cancelled": Error,
    "locked": LockedError,
    "exists": StoreExistsError,
    "not_store": NotStoreError,
    "replaced": ReplacedError,
    "wrong_model": WrongModelError,
    "version": VersionError,
    "no_gpu": DeviceError,
    "out_of_memory": OutOfMemoryError,
    "device": DeviceError,
    "system": OSError,
    "other": Error,
}
FROM_SERVERS = {"busy": BusyError, "access": AccessError}


def exception(error_class: str, message: str, errno: int = 0) -> Exception:
    if error_class == "disk_full" or error_class == "system" and errno == ENOSPC:
        return DiskFullError(ENOSPC, message)
    if error_class == "system" and errno:
        return OSError(errno, message)
    return (BY_CLASS | FROM_SERVERS).get(error_class, Error)(message)
