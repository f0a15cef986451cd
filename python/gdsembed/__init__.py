"""Search and re-rank multi-vector embeddings that stay on SSD.

engine = gdsembed.create("store", ids, documents)  # a [tokens, width] array each
hits = engine.search(query, top_k=10)              # hits.ids, hits.scores
"""

from ._cache import Cache
from ._collections import Collections
from ._create import create
from ._engine import Engine, open
from ._errors import (
    AccessError,
    BusyError,
    ClosedError,
    CorruptError,
    DeviceError,
    DiskFullError,
    Error,
    ForkedError,
    InvalidError,
    LockedError,
    NotCachedError,
    NotFoundError,
    NotStoreError,
    OutOfMemoryError,
    ReplacedError,
    StoreExistsError,
    StoreWarning,
    TimedOutError,
    VersionError,
    WrongModelError,
)
from ._importing import import_arrow, import_plaid, import_torch
from ._layout import pack, pad, update
from ._prefetch import Prefetch
from ._remote import RemoteEngine, connect
from ._results import Batch, Explanation, Hits
from ._tensor import Tensor

__all__ = [
    "AccessError",
    "Batch",
    "BusyError",
    "Cache",
    "ClosedError",
    "Collections",
    "CorruptError",
    "DeviceError",
    "DiskFullError",
    "Engine",
    "Error",
    "Explanation",
    "ForkedError",
    "Hits",
    "InvalidError",
    "LockedError",
    "NotCachedError",
    "NotFoundError",
    "NotStoreError",
    "OutOfMemoryError",
    "Prefetch",
    "RemoteEngine",
    "ReplacedError",
    "StoreExistsError",
    "StoreWarning",
    "Tensor",
    "TimedOutError",
    "VersionError",
    "WrongModelError",
    "connect",
    "create",
    "import_arrow",
    "import_plaid",
    "import_torch",
    "open",
    "pack",
    "pad",
    "update",
]
