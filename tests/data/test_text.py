import numpy as np
import pytest

from otgnet_jax.data.build import text
from otgnet_jax.data.build.text import HashedText, WordVectors, encode
from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import text_array


def slow_hash(words, width):
    vector = np.zeros(width)
    for word in words:
        marked = f"<{word}>".ljust(4)
        for start in range(len(marked) - 3):
            value = 0
            for letter in marked[start : start + 4]:
                value = (value + ord(letter)) * 0x9E3779B97F4A7C15 % 2**64
                value ^= value >> 32
            vector[value % width] += -1 if value >> 63 else 1
    return vector / max(np.linalg.norm(vector), 1e-9)


def test_hashing_is_fixed_and_depends_on_one_text_alone(monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_TEXTS", 2)
    cases = {
        "The TAX, tax-free x": ["tax", "free", "x"],
        "": [],
        " of ?! ": [],
        "Été\n中文": ["été", "中", "文"],
        "tax": ["tax"],
    }
    expected = [slow_hash(words, 64) for words in cases.values()]
    np.testing.assert_allclose(encode(HashedText(64), text_array(cases)), expected, atol=1e-6)


def test_word_vectors_are_averaged_with_unknown_words_as_zero(tmp_path):
    path = tmp_path / "glove.txt"
    path.write_text("tea 1 0\n, 9 9\ncake 0 3\nbad 1 x\n")
    encoder = WordVectors(path)
    vectors = encode(encoder, text_array(["Tea, tea and CAKE", "", "cake"]))
    assert vectors.tolist() == [[0.5, 0.75], [0, 0], [0, 3]]
    with pytest.raises(InputError, match="'bad' is not 2 numbers"):
        encoder(text_array(["bad"]))
    path.write_text("tea 1 1\n")
    assert WordVectors(path).recipe != encoder.recipe
