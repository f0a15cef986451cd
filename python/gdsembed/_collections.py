"""The collections of a server."""

from __future__ import annotations

from ._native import Path


class Collections:
    """Creates, lists and deletes the collections of a `gdsserve --root`.

    Its arguments mean what they mean in `gdsembed.connect`.
    """

    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        timeout: float = 30,
        ca_file: Path | None = None,
    ) -> None:
        from ._client import Client  # here, so that only clients import its libraries

        self._client = Client(url, token, timeout, ca_file)

    def create(self, name: str) -> bool:
        """Make an empty collection. If it exists, leave it as it is and return False."""
        return bool(
            self._client.call("CreateCollection", name=checked_name(name)).created
        )

    def list(self) -> list[str]:
        """Return the names of the collections that the token may read, in order."""
        return [c.name for c in self._client.call("ListCollections").collections]

    def delete(self, name: str) -> None:
        """Remove a collection and its documents. Raise NotStoreError if there is none."""
        self._client.call("DeleteCollection", name=checked_name(name))


def checked_name(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a collection's name is a str, and not {type(name).__name__}")
    return name
