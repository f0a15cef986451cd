"""Finding the ids, masks and lengths that were saved with some vectors."""

from __future__ import annotations

import os
import pickle
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ._embeddings import ID_KEYS, MASK_KEYS, keys_among
from ._errors import InvalidError
from ._inputs import TOKEN_KEYS, to_numpy
from ._native import Path

_LIKE_IDS = re.compile(r"(ids?|key|index|idx)$|^__index_level_", re.IGNORECASE)
_NEVER_IDS = re.compile(
    r"(^|_)(text|contents?|body|passage|sentence|caption|abstract)s?$"
    r"|^(input|token|token_type|position)_ids$",
    re.IGNORECASE,
)
_LENGTH_KEYS = ("lengths", "doclens", "lens")


def load_torch(source: Path) -> Any:
    import torch

    if torch.__version__ < "2.6":
        raise InvalidError("a file can run code in a PyTorch that is older than 2.6")
    try:
        return torch.load(os.fspath(source), "cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InvalidError(f"{source} holds more than tensors") from None


def choose_ids(is_text: Mapping[str, bool], option: str) -> str | None:
    """Choose the column of ids among columns of integers and strings, as gdsbench does.

    Integers under an unfamiliar name are never chosen, since they may be row numbers.
    """
    sure = keys_among(is_text, ID_KEYS)
    possible = sure or [
        name
        for name, text in is_text.items()
        if (text or _LIKE_IDS.search(name)) and not _NEVER_IDS.search(name)
    ]
    if len(possible) > 1 or possible and not sure and not is_text[possible[0]]:
        raise InvalidError(f"{possible} may or may not hold the ids: give `{option}`")
    return possible[0] if possible else None


def choose_mask(names: Iterable[str], option: str) -> str | None:
    """Choose the mask. A mask with an unfamiliar name is refused: it may be inverted."""
    masks = [name for name in names if "mask" in str(name).lower()]
    known = keys_among(masks, MASK_KEYS)
    if masks and not known:
        raise InvalidError(
            f"{masks[0]!r} may be the tokens' mask: give it as `{option}`, or remove it"
        )
    return known[0] if known else None


def with_known_keys(saved: Any, has_ids: bool, has_mask: bool) -> Any:
    """Return a file's records with their ids and masks under keys that `create` knows."""
    if isinstance(saved, list | tuple):
        return [with_known_keys(item, has_ids, has_mask) for item in saved]
    if not isinstance(saved, Mapping) or not (tokens := keys_among(saved, TOKEN_KEYS)):
        return saved
    record = dict(saved)
    if not has_ids and not keys_among(record, ID_KEYS):
        # One document has one id, and a batch has a list. A batch's string is a remark.
        is_one = getattr(record[tokens[0]], "ndim", 0) == 2
        labels = {str(key): _label(value, is_one) for key, value in record.items()}
        is_text = {k: isinstance(v, str) for k, v in labels.items() if v is not None}
        if key := choose_ids(is_text, "ids"):
            record["id"] = record[key]
    if not has_mask and not choose_mask(record, "mask"):
        for key in keys_among(record, _LENGTH_KEYS)[:1]:
            record[tokens[0]] = _cut(record[tokens[0]], to_numpy(record[key]))
    return record


def _label(value: Any, is_one: bool) -> int | str | None:
    """Return the first of a value's integers or strings, if it has one for each document."""
    if hasattr(value, "tolist") and value.ndim < 2:
        value = value.tolist()
    if not is_one:
        value = value[0] if isinstance(value, list | tuple) and value else None
    return value if isinstance(value, int | str) else None


def _cut(tokens: Any, lengths: Any) -> Any:
    """Cut a packed or padded tensor into documents. A list of documents needs no cutting."""
    if not hasattr(tokens, "ndim"):
        return tokens
    array = to_numpy(tokens)
    if array.ndim == 2 and lengths.sum() == len(array) and (lengths >= 0).all():
        return np.split(array, np.cumsum(lengths)[:-1])
    if array.ndim != 3 or lengths.shape != array.shape[:1]:
        raise InvalidError(f"the lengths do not fit tokens of shape {array.shape}")
    return [_of_length(row, n) for row, n in zip(array, lengths.tolist(), strict=True)]


def _of_length(row: Any, length: int) -> Any:
    filled = row.any(axis=1)
    if filled.sum() <= length <= len(row):
        return row[filled]  # the zeros are padding, or ColBERT's punctuation
    left, right = row[: len(row) - length], row[length:]
    is_left_padded = (
        len(left) > 1 and (left == row[0]).all() and (right != row[-1]).any()
    )
    if not filled.all() or not 0 <= length <= len(row) or is_left_padded:
        raise InvalidError(
            f"the length {length} does not say which of a row's {len(row)} vectors are"
            " its tokens: give `mask`"
        )
    return row[:length]
