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
    for name in (None, "", "..", "a/b", "Other", "other\n", "é"):
        with pytest.raises(gdsembed.InvalidError, match="name"):
            gdsembed.connect(url, collection=name, token="admin")
