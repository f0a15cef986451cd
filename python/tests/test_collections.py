"""Many stores in one server, and in one process."""

import gdsembed
import pytest
from conftest import random_documents


def test_collections_outlast_a_restart_and_tokens_keep_them_apart(tmp_path, serve):
    (tmp_path / "writers").write_text("admin\nacme collections=acme,acme-*\n")
    flags = f"--root={tmp_path / 'root'}", f"--write-token-file={tmp_path / 'writers'}"
    url, documents = serve(*flags), random_documents(4)
    admin = gdsembed.Collections(url, token="admin")
    assert (admin.list(), admin.create("other"), admin.create("other")) == ([], 1, 0)
    with gdsembed.connect(url, collection="other", token="admin") as other:
        other.put([7], random_documents(1, width=4))
    with gdsembed.connect(url, collection="acme", create=True, token="acme") as acme:
        acme.put(list("abcd"), documents, metadata=[{"n": n} for n in range(4)])
    serve.servers[0].terminate()
    serve.servers[0].wait()

    url = serve(*flags)
    acme = gdsembed.connect(url, collection="acme", token="acme")
    assert acme.search(documents[0], where={"n": 2}).ids == ["c"]
    own = gdsembed.Collections(url, token="acme")
    assert own.list() == ["acme"]
    for name in ("other", "missing"):
        with pytest.raises(gdsembed.AccessError):
            gdsembed.connect(url, collection=name, token="acme")
        with pytest.raises(gdsembed.AccessError):
            own.delete(name)
    own.delete("acme")
    with pytest.raises(gdsembed.NotStoreError, match="no such collection: acme"):
        acme.search(documents[0])
    assert gdsembed.Collections(url, token="admin").list() == ["other"]
    own.create("acme")
    acme.put([1], random_documents(1, width=4))
    acme.put([2], [[]])
    assert acme.lengths([2]).tolist() == [0]
    with pytest.raises(TypeError, match="name is a str"):
        gdsembed.connect(url, collection=7, token="admin")
    for name in (None, "", "..", "a/b", "Other", "other\n", "é"):
        with pytest.raises(gdsembed.InvalidError, match="name"):
            gdsembed.connect(url, collection=name, token="admin")


def test_engines_share_a_runtime_and_keep_their_own_caches(run):
    assert (
        run("""
        import os
        def use():
            pages = int(open("/proc/self/statm").read().split()[0])
            return np.array([pages * os.sysconf("SC_PAGE_SIZE"), len(os.listdir("/proc/self/fd"))])

        gdsembed.create("s", None, [np.ones((2, 8), "f2")] * 4, device="cpu").close()
        idle = use()
        first = gdsembed.open("s", "cpu", cache_bytes=1 << 20)
        before = use()
        others = [gdsembed.open("s", "cpu") for _ in range(50)]
        memory, descriptors = (use() - before) / 50
        assert memory < 16 << 20 and descriptors <= 5, (memory, descriptors)

        first.read([0, 1])
        others[0].cache.resize(2 << 20)
        caches = [e.stats()["cache"] for e in (first, *others[:2])]
        with gdsembed.open("s", "cpu", io="pread", workers=1) as apart:
            assert (apart.info()["io"], apart.info()["workers"]) == ("pread", 1)
        first.close()
        assert len(others[1].search(np.ones((1, 8), "f4"))) == 4
        for engine in others:
            engine.close()
        assert use()[1] == idle[1]
        print([(cache["capacity"] >> 20, cache["documents"]) for cache in caches])
    """)
        == "[(1, 2), (2, 0), (0, 0)]"
    )
