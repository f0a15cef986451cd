"""A store that takes and returns text. The LangChain and LlamaIndex adapters are built on it."""

from __future__ import annotations

import inspect
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from . import _engine, _metadata, _remote
from ._base import BaseEngine
from ._errors import InvalidError
from ._inputs import Array, IdList, each_id, to_numpy
from ._metadata import Filter
from ._native import Path

# The field in which LlamaIndex's adapter keeps what a node has beside its text and metadata.
NODE_FIELD = "llama_index"
OBJECT_BYTES = 1 << 20  # the store's limit on a document's metadata
# The encoder gets this many texts at a time, so a query can take a turn during a large add.
ENCODED_TEXTS = 128
# A large add is split into commits that a server accepts. A commit ends at either limit.
COMMIT_BYTES, COMMIT_DOCUMENTS = 16 << 20, 16384
IDS_IN_A_CALL = 4096
# A server's answer may have 64 MiB of metadata, so this many passages always fit.
IDS_THAT_FIT = 64

T = TypeVar("T")

# An encoder sets its tokenizer's lengths for each call, so two threads must not use it at once.
_encoder_locks: WeakValueDictionary[int, threading.Lock] = WeakValueDictionary()


class Passage(NamedTuple):
    id: str
    text: str
    metadata: dict[str, Any]
    node: dict[str, Any] | None = None  # the value of NODE_FIELD


class Encoder:
    """Calls a multi-vector model of PyLate or of sentence-transformers."""

    def __init__(self, model: Any) -> None:
        # PyLate's model inherits an encode_document too, which would encode a query.
        self._is_pylate = (
            hasattr(model, "encode")
            and not isinstance(model, str)
            and "is_query" in inspect.signature(model.encode).parameters
        )
        if not self._is_pylate and not hasattr(model, "encode_document"):
            raise _wrong_encoder(model)
        self._model = model
        self._lock = _encoder_locks.setdefault(id(model), threading.Lock())

    def query(self, text: str) -> Array:
        if not isinstance(text, str):
            raise TypeError(f"the query must be text, not {type(text).__name__}")
        return self._encode([text], is_query=True)[0]

    def documents(self, texts: Sequence[str]) -> Iterator[Array]:
        for part in _parts(texts, ENCODED_TEXTS):
            for tokens in self._encode(part, is_query=False):
                yield tokens.astype(np.float16)

    def _encode(self, texts: list[str], is_query: bool) -> list[Array]:
        with self._lock:
            if self._is_pylate:
                output = self._model.encode(texts, is_query=is_query)
            elif is_query:
                output = self._model.encode_query(texts)
            else:
                output = self._model.encode_document(texts)
        matrices = [to_numpy(tokens) for tokens in output]
        if matrices[0].ndim != 2:
            raise _wrong_encoder(self._model)
        return matrices


def _wrong_encoder(model: Any) -> TypeError:
    return TypeError(
        f"{type(model).__name__} does not give a vector for each token: the encoder must be"
        " a sentence_transformers.MultiVectorEncoder or a pylate.models.ColBERT"
    )


def _parts(items: Sequence[str], length: int) -> Iterator[list[str]]:
    return (list(items[i : i + length]) for i in range(0, len(items), length))


def _looked_up(
    ids: Sequence[str],
    look_up: Callable[[list[str]], list[T]],
    step: int = IDS_IN_A_CALL,
) -> list[T]:
    """Call `look_up` for parts of `ids`. A part whose answer is too large is split."""
    found = []
    for part in _parts(ids, step):
        try:
            found += look_up(part)
        except InvalidError:
            if len(part) <= IDS_THAT_FIT:
                raise
            found += _looked_up(part, look_up, IDS_THAT_FIT)
    return found


def string_ids(ids: IdList) -> list[str]:
    return [str(id) for id in each_id(ids)]


def all_of(*filters: Filter | None) -> Filter | None:
    """Join filters. None, like an empty filter, matches every document."""
    given = [part for part in filters if part]
    return {"$and": given} if len(given) > 1 else given[0] if given else None


def combine(operator: str, filters: list[Filter]) -> Filter:
    """Translate a framework's "and", "or" or "not". "not" means that no filter matches."""
    if operator == "or" and not filters:
        raise InvalidError('an "or" of no filters could mean all documents or none')
    if not filters:
        return {}
    return (
        {"$not": {"$or": filters}} if operator == "not" else {f"${operator}": filters}
    )


def compare(field: str, operator: str, value: Any) -> Filter:
    """Translate a framework's comparison. The store refuses a value that is an object."""
    # In the store's filters, None would match the documents that lack the field.
    if value is None and operator in ("$eq", "$ne"):
        return {field: {"$in" if operator == "$eq" else "$nin": []}}
    if operator in ("$in", "$nin") and isinstance(value, list | tuple | set):
        value = [item for item in value if item is not None]
    return {field: {operator: value}}


def _escaped(key: str) -> str:
    return re.sub(r"[\\.]|^\$", r"\\\g<0>", key)


class TextStore:
    """Keeps each passage's text in a field of its metadata, beside the user's own keys.

    A user's key that has the name of the text field or of NODE_FIELD is stored with an
    underscore in front. So is such a name with underscores in front, so no two keys collide.
    """

    def __init__(
        self,
        store: Path | BaseEngine,
        encoder: Any,
        text_field: str,
        options: Mapping[str, Any],
    ) -> None:
        self.encoder = Encoder(encoder)
        self._text_field = text_field
        names = f"_*(?:{re.escape(text_field)}|{NODE_FIELD})"
        self._is_reserved_key = re.compile(names).fullmatch
        self._is_reserved_path = re.compile(rf"{names}(?:\.|\Z)").match
        self._owns_engine = not isinstance(store, BaseEngine)
        self.engine: BaseEngine
        if isinstance(store, BaseEngine):
            if options:
                raise TypeError(
                    f"the engine is already open, so {[*options]} cannot apply"
                )
            self.engine = store
        elif isinstance(store, str) and "://" in store:
            self.engine = _remote.connect(store, **options)
        else:
            self.engine = _engine.open(store, **{"create": True, **options})

    def close(self) -> None:
        if self._owns_engine:
            self.engine.close()

    def field(self, key: str) -> str:
        """Return the field by which a filter names one of the user's top-level keys."""
        return _escaped(self._stored_key(key))

    def where(self, given: Filter | None) -> Filter | None:
        """Rename the fields of a filter that is written in terms of the user's keys."""
        if given is None:
            return None
        return dict(self._renamed(_metadata.one_filter(given, "the filter")))

    def add(
        self,
        passages: Sequence[Passage],
        contents: Sequence[str],
        replace: Filter | None = None,
    ) -> None:
        """Put passages with the vectors of `contents`. An id that comes twice keeps the last."""
        # Every passage is checked first, so that a bad one stops the call before any commit.
        latest = {
            passage.id: (content, *self._checked_object(passage))
            for passage, content in zip(passages, contents, strict=True)
        }
        vectors = self.encoder.documents([content for content, _, _ in latest.values()])
        documents: dict[str, Array] = {}
        objects: list[dict[str, Any]] = []
        size = 0
        for (id, (_, fields, length)), tokens in zip(
            latest.items(), vectors, strict=True
        ):
            is_full = size >= COMMIT_BYTES or len(objects) >= COMMIT_DOCUMENTS
            if is_full and replace is None:
                self.engine.put([*documents], [*documents.values()], metadata=objects)
                documents, objects, size = {}, [], 0
            documents[id] = tokens
            objects.append(fields)
            size += length + tokens.nbytes
        self.engine.put(
            [*documents], [*documents.values()], metadata=objects, replace=replace
        )

    def search(
        self, query: Array, top_k: int, where: Filter | None, **options: Any
    ) -> list[tuple[Passage, float]]:
        """Return the best passages with their MaxSim scores."""
        if isinstance(options.get("group_by"), str):
            options["group_by"] = self._stored_path(options["group_by"])
        hits = self.engine.search(query, top_k, where=where, metadata=True, **options)
        return [
            (self._passage(str(id), fields), score)
            for (id, score), fields in zip(hits, hits.metadata or [], strict=True)
        ]

    def get(self, ids: IdList, where: Filter | None = None) -> list[Passage]:
        """Return the passages of `ids` that match `where`. None stands for all ids."""
        chosen = self._select(ids, where)
        objects = _looked_up(chosen, partial(self.engine.metadata, skip_missing=True))
        found = [
            self._passage(id, fields)
            for id, fields in zip(chosen, objects, strict=True)
            if fields is not None
        ]
        if not where:
            return found
        # A passage may have been replaced meanwhile by a passage that the filter hides.
        matching = set(self._select(None, where))
        return [passage for passage in found if passage.id in matching]

    def delete(self, ids: IdList, where: Filter | None = None) -> None:
        """Delete the passages of `ids` that match `where`. None stands for all ids."""
        if ids is None:
            if not where:
                raise InvalidError("a delete needs ids, or a filter with a condition")
            self.engine.delete(where=where)
            return
        for part in _parts(self._select(ids, where), COMMIT_DOCUMENTS):
            self.engine.delete(part, skip_missing=True)

    def rerank(
        self,
        query: Array,
        passages: Sequence[Passage],
        contents: Sequence[str],
        top_n: int | None,
    ) -> list[tuple[int, float]]:
        """Return the positions of the best passages, with their MaxSim scores.

        A passage is encoded from `contents` unless the store has its id and its text. The id
        alone would not do, because another retriever's id may be the same by chance.
        """

        def score_stored(ids: list[str]) -> list[tuple[tuple[str, Any], float]]:
            hits = self.engine.rerank(
                query, ids, skip_missing=True, metadata=[_escaped(self._text_field)]
            )
            return [
                ((str(id), fields.get(self._text_field)), score)
                for (id, score), fields in zip(hits, hits.metadata or [], strict=True)
            ]

        stored = dict(_looked_up([p.id for p in passages if p.id], score_stored))
        known = [stored.get((p.id, p.text), stored.get((p.id, None))) for p in passages]
        encoded = self.encoder.documents(
            [text for text, score in zip(contents, known, strict=True) if score is None]
        )
        scores = [_maxsim(query, next(encoded)) if s is None else s for s in known]
        return sorted(enumerate(scores), key=lambda pair: -pair[1])[:top_n]

    def _select(self, ids: IdList, where: Filter | None) -> list[str]:
        if ids is None:
            return string_ids(self.engine.ids(where))
        unique = list(dict.fromkeys(string_ids(ids)))
        if not where:
            return unique
        matching = set(self._select(None, where))
        return [id for id in unique if id in matching]

    def _stored_key(self, key: str) -> str:
        return f"_{key}" if self._is_reserved_key(key) else key

    def _stored_path(self, path: str) -> str:
        return f"_{path}" if self._is_reserved_path(path) else path

    def _renamed(self, where: Any) -> Any:
        if isinstance(where, list):
            return [self._renamed(part) for part in where]
        if not isinstance(where, dict):
            return where  # the store refuses it, and says why
        return {
            self._stored_path(name): self._renamed(value) if name[:1] == "$" else value
            for name, value in where.items()
        }

    def _checked_object(self, passage: Passage) -> tuple[dict[str, Any], int]:
        """Return what the store keeps as a passage's metadata, and its size in bytes."""
        id, text, metadata, node = passage
        if not isinstance(text, str):
            raise TypeError(
                f"the text of {id!r} is {type(text).__name__}, not a string"
            )
        given = _metadata.plain(metadata)
        fields = {self._stored_key(key): value for key, value in given.items()}
        fields[self._text_field] = text
        if node is not None:
            fields[NODE_FIELD] = node
        size = len(_metadata.to_json(fields).encode())
        if size > OBJECT_BYTES:
            raise InvalidError(
                f"the text and metadata of {id!r} take {size:,} bytes, and the limit is"
                " 1 MiB: split the text into passages"
            )
        return fields, size

    def _passage(self, id: str, fields: dict[str, Any]) -> Passage:
        text, node = fields.pop(self._text_field, None), fields.pop(NODE_FIELD, None)
        if any(map(self._is_reserved_key, fields)):
            fields = {
                key[1:] if self._is_reserved_key(key) else key: value
                for key, value in fields.items()
            }
        return Passage(id, "" if text is None else str(text), fields, node)


def _maxsim(query: Array, tokens: Array) -> float:
    if not len(tokens):
        return 0.0
    return float((query @ tokens.astype(np.float32).T).max(axis=1).sum())


def relevance(score: float, query: Array) -> float:
    """Scale a MaxSim score to the mean cosine of the query's tokens, from 0 to 1."""
    return min(max(score / len(query), 0.0), 1.0)
