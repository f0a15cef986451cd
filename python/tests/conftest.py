import json
import os
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from importlib import import_module

import gdsembed
import numpy as np
import pytest

WIDTH = 16
LONG = os.environ.get("GDSEMBED_LONG") == "1"
# LangChain sends traces if the developer's environment asks for them. LlamaIndex sends none
# unless a program sets a handler.
for prefix in ("LANGSMITH", "LANGCHAIN"):
    os.environ[f"{prefix}_TRACING"] = os.environ[f"{prefix}_TRACING_V2"] = "false"


def pytest_configure(config):
    """LangChain's standard suite has async tests without a mark."""
    config.option.asyncio_mode = "auto"


def random_documents(count, seed=0, width=WIDTH, longest=9):
    random = np.random.default_rng(seed)
    lengths = random.integers(1, longest + 1, count)
    return [random.normal(size=(n, width)).astype(np.float16) for n in lengths]


def maxsim(query, document):
    return (query.astype(float) @ document.astype(float).T).max(axis=1).sum()


def assert_same(got, want):
    assert len(got) == len(want)
    for left, right in zip(got, want, strict=True):
        np.testing.assert_array_equal(left, right)


def installed(command):
    """The path of one of the wheel's commands."""
    folders = sysconfig.get_path("scripts"), os.environ["PATH"]
    return shutil.which(command, path=os.pathsep.join(folders))


def need(module):
    """Import a large library. CI sets GDSEMBED_REQUIRE, so that it cannot skip one."""
    if module.partition(".")[0] in os.environ.get("GDSEMBED_REQUIRE", "").split(","):
        return import_module(module)
    return pytest.importorskip(module, reason=f"{module} is not installed")


@pytest.fixture(params=["cpu", "cuda:0"], scope="session")
def device(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("probe") / "store"
    try:
        gdsembed.create(path, [], [], width=1, device=request.param).close()
    except gdsembed.DeviceError as error:
        if "cuda" in os.environ.get("GDSEMBED_REQUIRE", "").split(","):
            raise
        pytest.skip(str(error))
    return request.param


def pytest_itemcollected(item):
    if "encoder_class" in item.fixturenames:
        item.add_marker("downloads")


@pytest.fixture(scope="session")
def encoder_class():
    library = need("sentence_transformers")
    if not hasattr(library, "MultiVectorEncoder"):
        pytest.skip("sentence-transformers is older than 6, as PyLate needs it to be")
    return library.MultiVectorEncoder


@pytest.fixture
def documents():
    return random_documents(60)


@pytest.fixture
def engine(tmp_path, documents, device):
    with gdsembed.create(tmp_path / "store", None, documents, device=device) as made:
        yield made


@pytest.fixture
def serve():
    """Start gdsserve on a free port of the loopback interface, and return its URL."""
    servers = []

    def start(store, *flags):
        command = [installed("gdsserve"), store, "--listen=127.0.0.1:0", *flags]
        servers.append(subprocess.Popen(command, stderr=subprocess.PIPE))
        lines = map(json.loads, servers[-1].stderr)
        return "http://" + next(line["address"] for line in lines if "address" in line)

    start.servers = servers
    yield start
    for server in servers:
        server.terminate()
        server.communicate()
        assert server.returncode == 0


@pytest.fixture(params=["local", "remote"])
def make(request, tmp_path, device, serve):
    """Create a store, and return an engine on it: one in this process, or a client."""
    engines = []

    def make_engine(ids, documents=None, **options):
        path = tmp_path / f"store{len(engines)}"
        engines.append(gdsembed.create(path, ids, documents, device=device, **options))
        if request.param == "remote":
            engines.append(gdsembed.connect(serve(path, f"--device={device}")))
        return engines[-1]

    yield make_engine
    for engine in engines:
        engine.close()


@pytest.fixture(params=["local", "remote"])
def location(request, tmp_path, serve):
    """The path for a new store, or the URL of a server with an empty store."""
    path = tmp_path / "store"
    return path if request.param == "local" else serve(path, "--create")


@pytest.fixture
def run(tmp_path):
    """Run a program in a new interpreter, which must end cleanly and silently."""

    def run_program(source):
        prelude = "import gdsembed, numpy as np\n"
        command = [sys.executable, "-c", prelude + textwrap.dedent(source)]
        done = subprocess.run(
            command,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run_program
