"""Life inside an interpreter: signals, forks, threads and exits."""

import asyncio
import contextvars
import fcntl
import os
import signal
import threading
import time

import gdsembed
import numpy as np
import pytest

STORE = """
documents = np.random.default_rng(0).standard_normal((2000, 8, 32), np.float32)
engine = gdsembed.create("store", None, documents, sketch=False)
query = documents[0]
"""


def indented(source):
    return source.replace("\n", "\n        ")


@pytest.fixture
def large(tmp_path):
    """A store that a throttled compaction takes days over."""
    documents = np.ones((2000, 64, 32), np.float16)
    with gdsembed.create(
        tmp_path / "large", None, documents, sketch=False, device="cpu", workers=1
    ) as engine:
        engine.delete([0])
        yield engine


@pytest.fixture
def ctrl_c_soon():
    # A shell starts a background job with SIGINT ignored, and Python then installs no handler.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT])
    yield timer.start
    timer.cancel()
    signal.signal(signal.SIGINT, before)


def test_import_loads_nothing_large(run):
    source = """
        import sys
        maps = open("/proc/self/maps").read()
        print("libgdsembed" in maps, {"torch", "asyncio", "http.client"} & set(sys.modules))
    """
    assert run(source) == "False set()"


def test_ctrl_c_interrupts_a_long_call(run):
    source = f"""{indented(STORE)}
        import os, signal, threading
        # A shell starts a background job with SIGINT ignored, and Python then installs no handler.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        engine.delete([1])
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            engine.compact(bytes_per_second=100)  # hours
        except KeyboardInterrupt:
            engine.compact()
            print(engine.search(query).ids[0])
    """
    assert run(source) == "0"


def test_ctrl_c_ends_a_writers_wait(tmp_path, engine, ctrl_c_soon):
    with open(tmp_path / "store/LOCK", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # as another process's write does
        with pytest.raises(KeyboardInterrupt):
            ctrl_c_soon()
            engine.delete([0])
    assert engine.delete([0]).tolist() == [True]


SLOW_QUERY = np.ones((1024, 32), np.float16)
ENDLESS_BATCH = np.broadcast_to(SLOW_QUERY, (100, 1024, 32))  # seconds, on the host


def test_ctrl_c_and_cancelling_end_a_long_search(large, ctrl_c_soon):
    with pytest.raises(KeyboardInterrupt):
        ctrl_c_soon()
        large.search_batch(ENDLESS_BATCH)
    event, context = threading.Event(), contextvars.copy_context()
    event.set()
    context.run(gdsembed._native.cancelled.set, event)
    with pytest.raises(gdsembed.Error, match="cancelled"):
        context.run(large.search_batch, ENDLESS_BATCH)
    assert large.stats()["requests"] == 0  # it counts the calls that ran to their end


def test_ctrl_c_reaches_a_query_that_was_expected_to_be_brief(large):
    """Such a query runs on Python's own thread. It starts again if the handler returns."""

    def search():
        before = large.stats()["bytes"]
        return list(large.search(SLOW_QUERY)), large.stats()["bytes"] - before

    (want, one_scan), handled, done = search(), [], threading.Event()

    def keep_pressing():
        while not done.wait(0.005):
            os.kill(os.getpid(), signal.SIGINT)

    before = signal.signal(signal.SIGINT, lambda *_: handled.append(True))
    thread = threading.Thread(target=keep_pressing)
    thread.start()
    try:
        for _ in range(200):  # on a busy machine, the first query may not be brief
            large.rerank(SLOW_QUERY[:1], [1])
            hits, bytes_read = search()
            assert hits == want
            if bytes_read > one_scan:
                break
    finally:
        done.set()
        thread.join()
        signal.signal(signal.SIGINT, before)
    assert handled and bytes_read > one_scan


def test_cancelling_a_task_cancels_its_call(large):
    started = threading.Event()

    def endless():
        started.set()
        large.compact(bytes_per_second=1)

    async def cancel_it():
        task = asyncio.ensure_future(gdsembed._base._in_thread(endless))
        await asyncio.to_thread(started.wait)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel_it())  # which waits for the thread
    generation = large.info()["store"]["generation"]
    assert generation == 2


def test_close_ends_another_threads_call(large):
    errors = []

    def endless():
        with pytest.raises(gdsembed.ClosedError) as failure:
            large.compact(bytes_per_second=1)
        errors.append(failure.value)

    thread = threading.Thread(target=endless)
    thread.start()
    time.sleep(0.1)
    large.close()  # which could not run if the call held the GIL
    thread.join()
    assert len(errors) == 1


def test_a_forked_child_is_told_what_to_do(run):
    source = f"""{indented(STORE)}
        import os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        batch = engine.read([1])
        if os.fork() == 0:
            for call in (lambda: engine.search(query), lambda: gdsembed.open("store")):
                try:
                    call()
                except gdsembed.ForkedError as error:
                    print("spawn" in str(error), flush=True)
            del batch
            sys.exit()
        print(os.wait()[1], engine.search(query).ids[0])
    """
    assert run(source).split() == ["True", "True", "0", "0"]


def test_import_before_a_fork_and_open_after_it(run, engine):
    source = """
        import os
        if os.fork() == 0:
            print(len(gdsembed.open("store").read([1, 2])), flush=True)
        else:
            print(os.wait()[1], len(gdsembed.open("store")))
    """
    assert run(source).split() == ["2", "0", "60"]


@pytest.mark.parametrize("io", ["auto", "pread"])
def test_exit_without_close(run, io):
    source = f"""{indented(STORE)}
        import threading
        other = gdsembed.open("store", io="{io}", cache_bytes=1 << 20)
        kept = other.read([1]), other.read([2]).bow.__dlpack__(), other.prefetch(query)

        def search_for_ever():
            try:
                while True:
                    other.search(query)
            except gdsembed.ClosedError:
                pass

        threading.Thread(target=search_for_ever, daemon=True).start()
        print(len(kept))
    """
    assert run(source) == "3"


@pytest.mark.parametrize(
    ("before", "after"),
    [("enable", "is_enabled"), ("is_enabled", "enable"), ("enable", "disable")],
)
def test_a_truncated_table_is_an_exception_under_faulthandler(run, before, after):
    source = f"""
        import faulthandler, glob, os
        faulthandler.{before}()
        {indented(STORE)}
        import time; time.sleep(0.2)  # for the engine to have warmed its tables
        faulthandler.{after}()
        os.truncate(glob.glob("store/*.table")[0], 0)
        try:
            engine.read([1500])
        except gdsembed.CorruptError:
            print("caught")
    """
    assert run(source) == "caught"


def test_faulthandler_still_gets_the_programs_own_faults(run):
    source = f'''
        import subprocess, sys
        program = """import gdsembed, numpy as np, faulthandler, mmap, os, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        {indented(STORE)}
        faulthandler.enable()
        engine.read([1])
        file = open("mapped", "w+b", buffering=0)
        file.write(bytes(4096))
        mapped = mmap.mmap(file.fileno(), 4096)
        file.truncate(0)
        mapped[0]
        """
        done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
        print(done.returncode, "Fatal Python error: Bus error" in done.stderr)
    '''
    assert run(source) == "-7 True"
