"""What a connection to a cluster adds."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import gdsembed
import pytest
from conftest import assert_same, installed, random_documents


@pytest.fixture
def nats(tmp_path):
    if not shutil.which("go"):
        pytest.skip("nats-server is built with Go")
    root = Path(__file__).parents[2]
    build = ["go", "tool", "-n", "nats-server"]
    binary = subprocess.check_output(build, cwd=root, text=True).strip()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = "--addr=127.0.0.1", f"--port={port}", f"--store_dir={tmp_path}"
    with subprocess.Popen(
        [binary, f"--config={root}/deploy/nats.conf", *flags],
        env=os.environ | {"NATS_PASSWORD": "secret"},
        stderr=subprocess.PIPE,
    ) as server:
        assert any(b"Server is ready" in line for line in server.stderr)
        yield f"nats://gdsembed:secret@127.0.0.1:{port}"
        server.kill()


def test_a_client_sees_its_writes_and_the_missing_shards(tmp_path, nats, serve):
    documents = random_documents(40)
    gdsembed.create(tmp_path / "all", None, documents[:20], device="cpu").close()
    split = "reshard", tmp_path / "all", "--shards=2", "--out", tmp_path
    subprocess.run([installed("gdsbench"), *split], check=True, capture_output=True)
    urls = [
        serve(tmp_path / str(i), f"--nats={nats}", "--cluster=test", f"--shard={i}/2")
        for i in range(2)
    ]
    writer, other = map(gdsembed.connect, urls)
    for id in range(20, 40):
        writer.put([id], [documents[id]])
        assert_same(writer.read([id]).documents(), [documents[id]])
    writer.delete([0])
    assert not writer.delete([0], skip_missing=True).any()
    other._written.add(f"{2**60}:1")  # from a cluster that was made later
    other.refresh()
    assert len(other) == len(writer) == 39
    assert other.info()["disk"]["free_bytes"] > 0
    assert other.search(documents[0]).missing_shards == ()

    serve.servers[1].terminate()
    serve.servers[1].wait()
    with pytest.raises(gdsembed.BusyError, match="shard 1"):
        gdsembed.connect(urls[0], timeout=2).search(documents[0])
    hits = gdsembed.connect(urls[0], allow_partial=True).search(documents[0])
    assert (len(hits), hits.missing_shards) == (10, (1,))
