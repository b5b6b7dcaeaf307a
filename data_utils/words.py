"""Text features with the authors' tokeniser."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from otgnet_jax.data.build.text import HashedText, TextEncoder, WordVectors
from otgnet_jax.tables.columns import to_numpy


class AuthorsVectors(WordVectors):
    """Deletes `,.!);:` and splits at each space, so "don't" and "(see" are one word each.

    Two spaces in a row hold an empty word, which like any unknown word counts as zero.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.recipe += ", the authors' tokeniser"

    def __call__(self, texts: pa.Array) -> np.ndarray:
        bare = pc.utf8_lower(pc.replace_substring_regex(texts, "[,.!);:]", ""))
        lists = pc.split_pattern(bare, " ")
        words, starts = lists.flatten().dictionary_encode(), to_numpy(lists.offsets)
        shares = np.repeat(1 / np.diff(starts), np.diff(starts)).astype(np.float32)
        shape = (len(texts), len(words.dictionary))
        means = sparse.csr_array((shares, to_numpy(words.indices), starts), shape)
        return means @ self._vectors(words.dictionary.to_pylist())


def text_encoder(glove: Path | None) -> TextEncoder:
    return HashedText() if glove is None else AuthorsVectors(glove)
