"""Calls to gdsserve over the Connect protocol, which are repeated where that is safe."""

from __future__ import annotations

import json
import os
import random
import socket
import ssl
import sys
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlsplit

import urllib3
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message_factory import GetMessages

from . import _metadata, _native
from ._errors import (
    ClosedError,
    Error,
    InvalidError,
    TimedOutError,
    VersionError,
    exception,
)

# "make proto" compiles gdsembed.proto into this file. Unlike a generated module, it loads
# in every version of protobuf, and cannot clash with a module that the user has generated.
_SCHEMA = files("gdsembed").joinpath("gdsembed.binpb").read_bytes()
_MESSAGES: dict[str, Any] = GetMessages(
    list(FileDescriptorSet.FromString(_SCHEMA).file)
)
_FILE = _MESSAGES["gdsembed.v1.Ids"].DESCRIPTOR.file
_METHODS = {m.name: m for s in _FILE.services_by_name.values() for m in s.methods}

CONTENT_TYPE = "application/proto"
# A repeat would make another copy of the store, or delete a collection that was made since.
NOT_REPEATABLE = {"Snapshot", "DeleteCollection"}
WRITES = {"Put", "Delete", "UpdateMetadata", "CreateCollection", *NOT_REPEATABLE}
WITHOUT_DEADLINE = {"Compact", "Snapshot"}
# How long to wait past a call's deadline, so that the server's own error can arrive.
GRACE_SECONDS = 1
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.02, 1.0
IDLE_CONNECTIONS = 256


@dataclass
class Attempts:
    """What the attempts at one call have in common."""

    deadline: float
    """The end of the call's timeout, by time.monotonic."""
    in_doubt: bool = False
    """Whether the server may have carried out an attempt that failed."""
    lost_answer: Exception | None = None
    """The failure of an attempt that was sent, and that the server did not answer."""


class _Temporary(Exception):
    """An attempt failed with `error`, and a later attempt may succeed."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Client:
    """Any number of threads may use a client, and so may a forked child."""

    def __init__(
        self,
        url: str,
        token: str | None,
        timeout: float,
        ca_file: _native.Path | None,
        collection: str | None = None,
    ) -> None:
        # By process id. A forked child must leave its parent's connections alone.
        self._pools: dict[int, urllib3.HTTPConnectionPool] = {}
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise InvalidError(f"{url!r} is not a URL such as http://127.0.0.1:8080")
        self._url, self._name = url, parts.netloc.rpartition("@")[2]
        self._path = parts.path.rstrip("/")
        self._timeout, self._closed = timeout, False
        self._clock_error = 0.0  # the server's time less this machine's
        self._headers = {"Content-Type": CONTENT_TYPE}
        if collection is not None:  # quoting leaves every allowed name as it is
            self._headers["Gdsembed-Collection"] = quote(collection, safe="")
        if token := token or os.environ.get("GDSEMBED_TOKEN"):
            self._headers["Authorization"] = f"Bearer {token.strip()}"
        self._pool_options: dict[str, Any] = {"maxsize": IDLE_CONNECTIONS}
        if parts.scheme == "https":
            tls = ssl.create_default_context(cafile=ca_file)
            # urllib3 checks the name itself. With ssl's check, urllib3 1.26 refuses IP addresses.
            tls.check_hostname = False
            self._pool_options.update(ssl_context=tls, assert_hostname=parts.hostname)
        self._pool()  # fails now if the URL's port is bad

    def call(self, method: str, /, **fields: Any) -> Any:
        """Make a call whose request has these fields, and return the answer's message."""
        attempts = Attempts(time.monotonic() + self._timeout)
        if "idempotency_key" in _METHODS[method].input_type.fields_by_name:
            # With these, a write is made at most once, and never after its timeout.
            fields["deadline"] = time.time() + self._clock_error + self._timeout
            fields["idempotency_key"] = uuid.uuid4().hex
        body = _encode(method, fields)
        try:
            answer = self._repeat(method, body, attempts)
        except Error as error:
            # If the server refuses a repeat for its own reasons, as for a full disk,
            # that says nothing about the earlier attempt.
            refused = not isinstance(error, KeyError | ValueError | TimeoutError)
            if method in WRITES and attempts.lost_answer and refused:
                raise attempts.lost_answer from error
            raise
        message = _MESSAGES[_METHODS[method].output_type.full_name].FromString(answer)
        if method == "Info":
            self._learn_clock(message.time)
        return message

    def _learn_clock(self, server_time: float) -> None:
        if not server_time:
            raise VersionError(
                f"{self._name} runs an earlier release of gdsserve, which would ignore"
                " parts of this client's requests; upgrade the server"
            )
        self._clock_error = server_time - time.time()

    def close(self) -> None:
        self._closed = True
        if pool := self._pools.pop(os.getpid(), None):
            pool.close()

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_exiting():  # by then the module's names may be gone
            self.close()

    def _repeat(self, method: str, body: bytes, attempts: Attempts) -> bytes:
        # The last attempt gets a tenth of the timeout, so that it can end with an answer.
        last_start, pause = attempts.deadline - self._timeout / 10, FIRST_PAUSE_SECONDS
        while True:
            try:
                return self._attempt(method, body, attempts)
            except _Temporary as failure:
                left = last_start - time.monotonic()
                if left <= 0 or method in NOT_REPEATABLE and attempts.in_doubt:
                    raise failure.error from failure.__cause__
            cancelled = _native.cancelled.get() or threading.Event()
            if cancelled.wait(min(random.uniform(pause / 2, pause), left)):
                raise Error("the call was cancelled")
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    def _attempt(self, method: str, body: bytes, attempts: Attempts) -> bytes:
        response = self._post(method, body, attempts)
        status, data = response.status, bytes(response.data)
        if status == 200 and response.headers.get("Content-Type") == CONTENT_TYPE:
            return data
        if error_class := response.headers.get("Gdsembed-Error"):
            error = exception(error_class, json.loads(data)["message"])
            # After a 503, some of a cluster's shards may have made the write.
            attempts.in_doubt |= status == 503
            temporary = status == 503 or error_class == "busy"
        else:
            start = data[:200].decode(errors="replace")
            text = response.headers.get("Location") or start
            cause = f"the answer is not from gdsserve: HTTP {status} {text!r}"
            error = self._no_answer(method, cause, attempts, sent=status >= 500)
            temporary = status in (429, 502, 503, 504)
        raise _Temporary(error) if temporary else error

    def _post(self, method: str, body: bytes, attempts: Attempts) -> Any:
        left = max(attempts.deadline - time.monotonic(), 0.001)
        headers, limited = dict(self._headers), method not in WITHOUT_DEADLINE
        if limited:
            headers["Connect-Timeout-Ms"] = str(round(1000 * left))
        patience = left + GRACE_SECONDS
        try:
            return self._pool().urlopen(
                "POST",
                f"{self._path}/{_METHODS[method].containing_service.full_name}/{method}",
                body,
                headers,
                retries=False,
                redirect=False,
                timeout=urllib3.Timeout(
                    connect=patience, read=patience if limited else None
                ),
            )
        except urllib3.exceptions.HTTPError as error:
            cause = error.__cause__ or error.__context__ or error
            tls_failed = isinstance(error, urllib3.exceptions.SSLError)
            if tls_failed and isinstance(cause, ValueError):  # a bad certificate
                raise ssl.SSLCertVerificationError(
                    ssl.SSL_ERROR_SSL, str(cause)
                ) from None
            if isinstance(cause, socket.gaierror):
                raise cause from None
            if isinstance(cause, TimeoutError):
                raise TimedOutError(f"{self._name} did not answer in time") from None
            sent = not isinstance(error, urllib3.exceptions.NewConnectionError)
            failure = self._no_answer(method, str(cause), attempts, sent)
            was_closed = isinstance(cause, ssl.SSLEOFError | ssl.SSLZeroReturnError)
            if tls_failed and not was_closed:
                raise failure from error
            raise _Temporary(failure) from error

    def _no_answer(
        self, method: str, cause: str, attempts: Attempts, sent: bool
    ) -> Exception:
        """Return the error for an attempt that the server did not answer, and note any doubt."""
        attempts.in_doubt |= sent
        if method in WRITES and attempts.in_doubt:
            cause += "; the call may have been carried out"
        error = ConnectionError(f"{self._name}: {cause}")
        if sent:
            attempts.lost_answer = error
        return error

    def _pool(self) -> urllib3.HTTPConnectionPool:
        if self._closed:
            raise ClosedError("the engine is already closed")
        if (process := os.getpid()) not in self._pools:
            pool = urllib3.connection_from_url(self._url, **self._pool_options)
            self._pools.setdefault(process, pool)
        return self._pools[process]


def _encode(method: str, fields: dict[str, Any]) -> bytes:
    """Encode a request. None leaves a field out, and a dict stands for an inner message.

    A string field that is given another type, such as a filter, gets the value as JSON.
    """
    schema = _METHODS[method].input_type
    empty = _MESSAGES[schema.full_name]()
    for name, value in fields.items():
        if isinstance(getattr(empty, name), str) and not isinstance(value, str | None):
            fields[name] = _metadata.to_json(value)
    return bytes(type(empty)(**fields).SerializeToString())
