"""A connection through proxies, faults and restarts."""

import asyncio
import http.client
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import gdsembed
import numpy as np
import pytest
from conftest import LONG, assert_same
from gdsembed._client import _MESSAGES

HTML = {"Content-Type": "text/html"}
JSON = {"Content-Type": "application/json"}
BUSY = 429, JSON | {"Gdsembed-Error": "busy"}, b'{"message": "too busy"}'
DISK_FULL = 429, JSON | {"Gdsembed-Error": "disk_full"}, b'{"message": "no room"}'
LOSE_REQUEST, LOSE_ANSWER = "close before forwarding", "close after forwarding"


class Forward(BaseHTTPRequestHandler):
    """A proxy. `server.faults[method]` lists what the next calls of a method meet."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.bodies.append(body)
        faults = self.server.faults.get(self.path.rpartition("/")[2])
        fault = faults.pop(0) if faults else None
        answer = self.forward(body) if fault in (None, LOSE_ANSWER) else fault
        if fault in (LOSE_REQUEST, LOSE_ANSWER):
            self.server.after_loss()
            self.close_connection = True
            return
        status, headers, data = answer
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def forward(self, body):
        upstream = http.client.HTTPConnection(self.server.upstream)
        try:
            upstream.request("POST", self.path, body, dict(self.headers))
            answer = upstream.getresponse()
            names = "Content-Type", "Gdsembed-Error"
            headers = {k: v for k, v in answer.getheaders() if k in names}
            return answer.status, headers, answer.read()
        except (OSError, http.client.HTTPException):
            return 502, HTML, b"Bad Gateway"
        finally:
            upstream.close()

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy(tmp_path, documents, serve):
    store = tmp_path / "store"
    gdsembed.create(store, None, documents, device="cpu", sketch=False).close()
    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        url = serve(store, f"--snapshot-dir={tmp_path}/copies")
        server.upstream, server.faults = url.removeprefix("http://"), {}
        server.bodies, server.after_loss = [], lambda: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def test_a_proxys_answer_is_not_the_servers(proxy, documents):
    with gdsembed.connect(proxy.url) as remote:
        for answer in [
            (200, HTML, b""),
            (200, JSON, b"{}"),
            (302, {"Location": "/login"}, b""),
            (307, {"Location": f"{proxy.url}/gdsembed.v1.Engine/Put"}, b""),
            (400, JSON, b'{"code": "invalid_argument", "message": "x"}'),
            (403, HTML, b"\xff"),
            (404, JSON, b'{"code": "not_found"}'),
            (500, JSON, b"["),
        ]:
            proxy.faults["Put"] = [answer]
            with pytest.raises(ConnectionError, match=f"HTTP {answer[0]}") as raised:
                remote.put([100], documents[:1])
            assert not isinstance(raised.value, gdsembed.Error)
        assert len(remote) == 60


def test_temporary_failures_are_retried_until_the_timeout(proxy, documents):
    with gdsembed.connect(proxy.url) as remote:
        for fault in (
            BUSY,
            LOSE_REQUEST,
            LOSE_ANSWER,
            *((s, HTML, b"") for s in (429, 502, 503, 504)),
        ):
            proxy.faults = {"Put": [fault], "Get": [fault]}
            remote.put([100], documents[:1])
            assert_same(remote.read([100]).documents(), documents[:1])
            assert proxy.faults == {"Put": [], "Get": []}

        proxy.faults["Put"] = [DISK_FULL, LOSE_ANSWER, DISK_FULL]
        with pytest.raises(gdsembed.Error, match="no room"):
            remote.put([101], documents[:1])
        with pytest.raises(ConnectionError, match="may have been carried out"):
            remote.put([101], documents[:1])

    with gdsembed.connect(proxy.url, timeout=1) as remote:
        for fault, error in (
            (BUSY, gdsembed.BusyError),
            ((502, HTML, b""), ConnectionError),
        ):
            proxy.faults["Search"] = [fault] * 1000
            with pytest.raises(ConnectionError) as raised:
                remote.search(documents[0])
            assert raised.type is error
            assert 980 < len(proxy.faults["Search"]) < 999


@pytest.mark.parametrize("killed", [False, True], ids=["running", "killed"])
@pytest.mark.parametrize("fault", [LOSE_REQUEST, LOSE_ANSWER])
def test_a_repeated_delete_gives_the_first_ones_result(
    tmp_path, proxy, serve, fault, killed
):
    def kill_and_restart():
        server = serve.servers.pop()
        server.kill()
        server.communicate()
        serve(tmp_path / "store", f"--listen={proxy.upstream}")

    if killed:
        proxy.after_loss = kill_and_restart
    with gdsembed.connect(proxy.url) as remote:
        proxy.faults["Delete"] = [fault]
        assert remote.delete([1, 2, 2]).tolist() == [True, True, True]
        proxy.faults["Delete"] = [fault]
        assert remote.delete([2, 3], skip_missing=True).tolist() == [False, True]
        for with_unknown in ([3, 4], [3]):
            proxy.faults["Delete"] = [fault]
            with pytest.raises(KeyError):
                remote.delete(with_unknown)
        remote.update_metadata([5, 6], {"old": True})
        proxy.faults["Delete"] = [fault]
        assert remote.delete(where={"old": True}) == 2
        assert len(remote) == 55


def test_a_snapshot_is_not_made_twice(tmp_path, proxy):
    with gdsembed.connect(proxy.url) as remote:
        proxy.faults["Snapshot"] = [BUSY, LOSE_ANSWER]
        with pytest.raises(ConnectionError, match="may have been carried out"):
            remote.snapshot()
    assert len(list((tmp_path / "copies").iterdir())) == 1


def test_cancelling_a_task_ends_its_retries(proxy, documents):
    async def search_briefly(remote):
        await asyncio.wait_for(remote.search_async(documents[0]), 0.1)

    proxy.faults["Search"] = [BUSY] * 20
    with gdsembed.connect(proxy.url) as remote, pytest.raises(asyncio.TimeoutError):
        asyncio.run(search_briefly(remote))  # it waits for the call's thread
    assert proxy.faults["Search"]


@pytest.mark.parametrize("direct", [True, False], ids=["direct", "behind a proxy"])
def test_a_restart_fails_no_call(tmp_path, proxy, serve, documents, direct):
    finished, rounds = threading.Event(), [0] * 4
    kills = 10 if LONG else 1

    def work(remote, worker):
        id = 100 + worker
        while not finished.is_set():
            document = documents[rounds[worker] % 60]
            remote.put([id], [document])
            assert_same(remote.read([id]).documents(), [document])
            assert len(remote.search(document)) == 10
            assert remote.delete([id]).tolist() == [True]
            assert not remote.delete([id], skip_missing=True).any()
            rounds[worker] += 1

    def await_progress():
        before = rounds.copy()
        while not (np.greater(rounds, before).all() or any(w.done() for w in workers)):
            time.sleep(0.02)

    url = f"http://{proxy.upstream}" if direct else proxy.url
    with gdsembed.connect(url, timeout=120) as remote, ThreadPoolExecutor(4) as pool:
        workers = [pool.submit(work, remote, worker) for worker in range(4)]
        try:
            for ending in [signal.SIGTERM, signal.SIGKILL] * kills:
                await_progress()
                server = serve.servers.pop()
                server.send_signal(ending)
                server.communicate()
                serve(tmp_path / "store", f"--listen={proxy.upstream}")
            await_progress()
        finally:
            finished.set()
        for worker in workers:
            worker.result()
        assert len(remote) == 60


@pytest.mark.parametrize("clock_error", [-3600, 3600])
def test_a_write_keeps_its_key_and_deadline(proxy, documents, monkeypatch, clock_error):
    right_time = time.time
    monkeypatch.setattr(time, "time", lambda: right_time() + clock_error)
    with gdsembed.connect(proxy.url, timeout=100) as remote:
        proxy.faults["Put"], proxy.bodies = [LOSE_ANSWER], []
        remote.put([100], documents[:1])
        remote.put([100], documents[:1])
    decode = _MESSAGES["gdsembed.v1.PutRequest"].FromString
    first, repeat, second = map(decode, proxy.bodies)
    assert first == repeat
    assert "" != first.idempotency_key != second.idempotency_key
    assert right_time() < first.deadline < right_time() + 100


def test_a_server_that_ignores_unknown_fields_is_refused(proxy):
    proxy.faults["Info"] = [(200, {"Content-Type": "application/proto"}, b"")]
    with pytest.raises(gdsembed.VersionError, match="upgrade the server"):
        gdsembed.connect(proxy.url)
