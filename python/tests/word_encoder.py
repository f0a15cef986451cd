"""A multi-vector encoder without a model, for the tests of the frameworks' adapters."""

import re
import zlib

import numpy as np
from conftest import maxsim


def word_vector(word):
    vector = np.random.default_rng(zlib.crc32(word.encode())).normal(size=64)
    return vector / np.linalg.norm(vector)


def tokens(text):
    """A unit vector for each word, after a vector that marks the start of the text."""
    words = ["[start]", *re.findall(r"\w+", text.lower())[:50]]
    return np.array([word_vector(word) for word in words], np.float32)


def relevance(query, text):
    return maxsim(tokens(query), tokens(text)) / len(tokens(query))


class WordEncoder:
    """It has the calls of sentence-transformers, and records the documents that it encodes."""

    def __init__(self):
        self.documents = []

    def encode_query(self, texts):
        return [tokens(text) for text in texts]

    def encode_document(self, texts):
        self.documents += texts
        return [tokens(text) for text in texts]
