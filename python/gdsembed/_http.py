"""Calls of the Connect protocol, over connections that are kept open."""

from __future__ import annotations

import json
import os
import select
import ssl
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from urllib.parse import urlsplit

from ._errors import (
    BusyError,
    ClosedError,
    Error,
    InvalidError,
    TimedOutError,
    exception,
)
from ._native import Path

SERVICE = "/gdsembed.v1.Engine/"
# Beyond the call's deadline, so that the server's own error has time to arrive.
GRACE_SECONDS = 1


class Client:
    """Any number of threads may use it, and so may a forked child."""

    def __init__(
        self, url: str, token: str | None, timeout: float, ca_file: Path | None
    ) -> None:
        self._idle: list[HTTPConnection] = []
        self._process, self._closed = os.getpid(), False
        self._url, self._timeout = urlsplit(url), timeout
        if self._url.scheme not in ("http", "https") or not self._url.hostname:
            raise InvalidError(f"{url!r} is not a URL such as http://127.0.0.1:8080")
        secure = self._url.scheme == "https"
        self._tls = ssl.create_default_context(cafile=ca_file) if secure else None
        self._headers = {"Content-Type": "application/proto"}
        if token:
            self._headers["Authorization"] = f"Bearer {token.strip()}"

    def call(self, method: str, request: bytes, endless: bool = False) -> bytes:
        """Make one attempt. After a timeout or a lost connection, a write may have been made."""
        connection, headers = self._connection(), dict(self._headers)
        if not endless:
            headers["Connect-Timeout-Ms"] = str(max(round(1000 * self._timeout), 1))
        try:
            if not connection.sock:
                connection.connect()
            connection.sock.settimeout(None if endless else connection.timeout)
            path = self._url.path.rstrip("/") + SERVICE + method
            connection.request("POST", path, request, headers)
            response = connection.getresponse()
            body = response.read()
        except BaseException as error:
            connection.close()  # which also cancels the call
            if isinstance(error, TimeoutError):
                raise TimedOutError(
                    f"{self._url.netloc} did not answer in time"
                ) from None
            if isinstance(error, HTTPException):
                raise ConnectionError(f"{self._url.netloc}: {error!r}") from error
            raise
        self._idle.append(connection)
        if response.status != 200:
            raise _failure(response, body)
        return body

    def _connection(self) -> HTTPConnection:
        if self._closed:
            raise ClosedError("the engine is already closed")
        if self._process != os.getpid():  # the parent goes on using its connections
            self._process = os.getpid()
            self._close_idle()
        try:
            connection = self._idle.pop()
        except IndexError:
            host, timeout = self._url.netloc, self._timeout + GRACE_SECONDS
            if self._tls:
                return HTTPSConnection(host, timeout=timeout, context=self._tls)
            return HTTPConnection(host, timeout=timeout)
        if connection.sock:
            watcher = select.poll()
            watcher.register(connection.sock, select.POLLIN)
            if watcher.poll(0):  # the server has closed it meanwhile
                connection.close()
        return connection

    def _close_idle(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    def close(self) -> None:
        self._closed = True
        self._close_idle()

    __del__ = close


def _failure(response: HTTPResponse, body: bytes) -> Exception:
    if response.getheader("Content-Type") != "application/json":  # as from a proxy
        kind = BusyError if response.status in (429, 503) else Error
        return kind(f"HTTP {response.status}: {body[:200].decode(errors='replace')}")
    error = json.loads(body)
    # The protocol's own refusals have only a code.
    by_code = {"invalid_argument": "invalid", "deadline_exceeded": "timeout"}
    error_class = response.getheader("Gdsembed-Error") or by_code.get(error.get("code"))
    return exception(error_class or "other", str(error.get("message", error)))
