"""What only a connection to gdsserve has. test_calls.py has the rest."""

import socket
import ssl
import subprocess

import gdsembed
import numpy as np
import pytest
from conftest import WIDTH, assert_same


@pytest.fixture
def store(tmp_path, documents):
    gdsembed.create(tmp_path / "store", None, documents, device="cpu").close()
    return tmp_path / "store"


def test_tokens_and_tls(tmp_path, store, serve, documents, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "cert.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test".split()  # noqa: SIM905
    request += [
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-keyout",
        key,
        "-out",
        certificate,
    ]
    subprocess.run(request, check=True, capture_output=True)
    (tmp_path / "readers").write_bytes(b"\xef\xbb\xbfreader\r\n\r\n# retired\r\n")
    monkeypatch.setenv("GDSEMBED_WRITE_TOKENS", "other, writer")
    flags = (
        f"--tls-cert={certificate}",
        f"--tls-key={key}",
        f"--read-token-file={tmp_path}/readers",
    )
    url = serve(store, *flags).replace("http", "https")
    with pytest.raises(ssl.SSLCertVerificationError):
        gdsembed.connect(url, token="writer")
    with pytest.raises(ssl.SSLCertVerificationError, match="localhost"):
        gdsembed.connect(url.replace("127.0.0.1", "localhost"), ca_file=certificate)
    with pytest.raises(gdsembed.AccessError, match="Bearer"):
        gdsembed.connect(url, ca_file=certificate)
    with pytest.raises(PermissionError, match="only read"):
        gdsembed.connect(url, token="reader", ca_file=certificate).delete([1])
    monkeypatch.setenv("GDSEMBED_TOKEN", "writer")
    assert gdsembed.connect(url, ca_file=certificate).delete([1]).all()


def test_refresh_and_snapshot(tmp_path, store, serve):
    remote = gdsembed.connect(serve(store, f"--snapshot-dir={tmp_path}/copies"))
    gdsembed.open(store).delete([1, 2])
    remote.refresh()
    assert len(gdsembed.open(tmp_path / "copies" / remote.snapshot())) == 58


def test_it_outlives_a_restart_and_names_a_missing_server(store, serve, documents):
    url = serve(store)
    remote = gdsembed.connect(url, timeout=2)
    serve.servers[0].terminate()
    serve.servers[0].wait()
    with pytest.raises(ConnectionError):
        remote.info()
    serve(store, "--listen", url.removeprefix("http://"))
    assert_same(np.from_dlpack(remote.read([3]).bow), documents[3])
    assert remote.lengths([3]).tolist() == [len(documents[3])]
    with pytest.raises(ValueError, match="URL"):
        gdsembed.connect("localhost:8080")
    with pytest.raises(ValueError, match="99999"):
        gdsembed.connect("http://localhost:99999")


def test_only_connect_imports_the_clients_libraries(run):
    source = "import sys; print({'urllib3', 'google.protobuf'} & set(sys.modules))"
    assert run(source) == "set()"


def test_a_silent_server_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(TimeoutError):
        gdsembed.connect(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.1)


def test_a_request_past_the_limit_is_refused_by_name(store, serve):
    remote = gdsembed.connect(serve(store))
    with pytest.raises(ValueError, match="40 MiB"):
        remote.put(range(12), np.ones((12, 60_000, WIDTH), np.float32))
    assert len(remote.search(np.ones((1, WIDTH)))) == 10


def test_a_forked_child_shares_no_connection(run, store, serve):
    source = f"""
        import os
        remote = gdsembed.connect("{serve(store)}")
        want = remote.read(range(60)).documents()
        child = os.fork()
        for i in list(range(60))[:: 1 if child else -1] * 5:
            assert (remote.read([i]).bow.numpy() == want[i]).all()
        if child:
            print(os.wait()[1])
    """
    assert run(source) == "0"
