"""Text as features, with nothing fitted: a text's vector depends on that text alone."""

import hashlib
import re
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import find, is_ascii, is_blank, text_array, to_numpy
from otgnet_jax.tables.files import COMPRESSED, open_bytes
from otgnet_jax.tables.limits import check_size

TEXT_WIDTH = 512
_COMMON_WORDS = (
    "a an and are as at be by for from has have in is it its of on or that the this to was were "
    "will with"
)
_GRAM = 4
_BLOCK_TEXTS = 1 << 15


class TextEncoder(Protocol):
    recipe: str  # changes whenever a text's vector would
    width: int

    def __call__(self, texts: pa.Array) -> np.ndarray: ...


class HashedText:
    """Signed counts of the four-letter pieces of a text's distinct words, at unit length."""

    def __init__(self, width: int = TEXT_WIDTH) -> None:
        if width < 1:
            raise InputError(f"--text-width must be at least 1, not {width}.")
        check_size("--text-width", "features per node", width)
        self.width, self.recipe = width, f"hashed text, version 1, width {width}"

    def __call__(self, texts: pa.Array) -> np.ndarray:
        words, counts = count_words(texts)
        counts.data[:] = find(words, text_array(_COMMON_WORDS.split()))[counts.indices] < 0
        vectors = (counts @ count_pieces(words.to_pylist(), self.width)).toarray()
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
        return vectors


class WordVectors:
    """The mean of a text's vectors in a GloVe file. An unknown word counts as zero.

    The file is indexed once, and only the lines of words that occur are parsed.
    """

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() in (*COMPRESSED, ".zip"):
            raise InputError(f"{path}: unpack it first, and give the .txt file.")
        self._path, self._parsed = path, dict[str, np.ndarray]()
        self._offsets: dict[bytes, int] = {}
        digest, offset, self.width = hashlib.sha256(), 0, 0
        with open_bytes(path) as file:
            for line in file:
                digest.update(line)
                if not self.width and len(fields := line.split()) > 2:  # not word2vec's header
                    self.width = len(fields) - 1
                if self.width:
                    self._offsets.setdefault(line[: line.find(b" ")], offset)
                offset += len(line)
        if not self.width:
            raise InputError(f"{path}: has no line with a word and its numbers, as GloVe's have.")
        check_size(path, "features per node", self.width)
        self.recipe = f"mean word vectors, version 1, file {digest.hexdigest()[:16]}"
        self._vectors([next(iter(self._offsets)).decode(errors="replace")])

    def __call__(self, texts: pa.Array) -> np.ndarray:
        words, counts = count_words(texts)
        return counts @ self._vectors(words.to_pylist()) / counts.sum(axis=1).clip(1)[:, None]

    def _vectors(self, words: list[str]) -> np.ndarray:
        vectors = np.zeros((len(words), self.width), np.float32)
        with open_bytes(self._path) as file:
            for at, word in enumerate(words):
                if word not in self._parsed and word.encode() in self._offsets:
                    file.seek(self._offsets[word.encode()])
                    self._parsed[word] = self._parse(word, file.readline())
                vectors[at] = self._parsed.get(word, 0)
        return vectors

    def _parse(self, word: str, line: bytes) -> np.ndarray:
        try:
            vector = np.array(line.split()[1:][-self.width :], np.float32)
        except ValueError:
            vector = np.zeros(0, np.float32)
        if len(vector) != self.width or not np.isfinite(vector).all():
            raise InputError(f"{self._path}: the line of {word!r} is not {self.width} numbers.")
        return vector


def hashed_width(recipe: str | None) -> int:
    """How many leading columns of features with this recipe are hashed text."""
    found = re.match(r"hashed text, version 1, width (\d+)", recipe or "")
    return int(found[1]) if found else 0


def make_encoder(glove: str | Path | None, width: int | None) -> TextEncoder:
    if glove is None:
        return HashedText(TEXT_WIDTH if width is None else width)
    if width is not None:
        raise InputError("--text-width is for hashed text. A GloVe file has its own width.")
    return WordVectors(Path(glove))


def encode(encoder: TextEncoder, texts: pa.Array) -> np.ndarray:
    """float32 [texts, width], a block at a time."""
    features = np.empty((len(texts), encoder.width), np.float32)
    for start in range(0, len(texts), _BLOCK_TEXTS):
        features[start : start + _BLOCK_TEXTS] = encoder(texts.slice(start, _BLOCK_TEXTS))
    return features


def count_words(texts: pa.Array) -> tuple[pa.Array, sparse.csr_array]:
    """The distinct words in lower case, and how often each text has each."""
    texts = pc.utf8_lower(texts)
    if not is_ascii(texts):  # these scripts put no spaces between words
        texts = pc.replace_substring_regex(texts, r"([\p{Han}\p{Hiragana}\p{Katakana}])", r" \1 ")
    # Splitting at spaces is fast, and leaves the slow pattern only the distinct pieces.
    pieces, in_text = _count(pc.utf8_split_whitespace(texts))
    spaced = pc.replace_substring_regex(pieces, r"[^\pL\pN\pM]+", " ")
    words, in_piece = _count(pc.utf8_split_whitespace(spaced))
    return words, in_text @ in_piece


def count_pieces(words: list[str], width: int) -> sparse.csr_array:
    """[words, width]: signed counts of each word's four-letter pieces, placed by a hash."""
    marked = [f"<{word}>".ljust(_GRAM) for word in words]
    letters = np.frombuffer("".join(marked).encode("utf-32-le"), "<u4").astype(np.uint64)
    grams = np.array([len(word) - _GRAM + 1 for word in marked], np.int64)
    word = np.repeat(np.arange(len(words)), grams)
    start = np.arange(len(word)) + word * (_GRAM - 1)
    hashes = np.zeros(len(word), np.uint64)
    for offset in range(_GRAM):
        hashes = (hashes + letters[start + offset]) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
    signs = np.where(hashes >> np.uint64(63), -1, 1).astype(np.float32)
    place = (hashes % np.uint64(width)).astype(np.int32)
    return sparse.csr_array((signs, (word, place)), shape=(len(words), width))


def _count(lists: pa.Array) -> tuple[pa.Array, sparse.csr_array]:
    encoded = lists.flatten().dictionary_encode()
    entry = to_numpy(encoded.indices)
    weights = (~is_blank(encoded.dictionary))[entry].astype(np.float32)
    shape = (len(lists), len(encoded.dictionary))
    return encoded.dictionary, sparse.csr_array((weights, entry, to_numpy(lists.offsets)), shape)
