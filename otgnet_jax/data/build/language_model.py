"""Text as the embeddings of a pretrained model, through sentence-transformers."""

import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import to_numpy

_PROBE = "A name does not tell two models apart, but the embedding of this sentence does."
_PROBE_WIDTH = 16


class LanguageModel:
    """A Hugging Face model or a local folder. A later build loads it only if it has a new text."""

    def __init__(self, name: str | Path, progress: bool, known: Any = None) -> None:
        """`known` is the previous build's `FeatureLayout`."""
        folder = Path(name).expanduser()
        self.name = str(folder.resolve()) if folder.is_dir() else str(name)
        self._progress = progress
        if known is None:
            vector = self._model.encode(_PROBE, normalize_embeddings=True)
            self.width, self.probe = (
                len(vector),
                vector[:_PROBE_WIDTH].astype(float).round(5).tolist(),
            )
            self.recipe = f"model {Path(self.name).name}, width {self.width}"
        else:
            self.width, self.probe, self.recipe = known.text_width, known.probe, known.text

    def check(self) -> None:
        vector = self._model.encode(_PROBE, normalize_embeddings=True)
        if len(vector) != self.width or not np.allclose(
            vector[:_PROBE_WIDTH], self.probe, atol=5e-3
        ):
            raise InputError(
                f"--encoder {self.name}: is not the previous build's ({self.recipe}), or has "
                "changed since. Give that model, or build anew without --previous."
            )

    def __call__(self, texts: pa.Array) -> np.ndarray:
        self.check()
        distinct = texts.dictionary_encode()
        vectors = self._model.encode(
            distinct.dictionary.to_pylist(),
            batch_size=64,
            normalize_embeddings=True,
            show_progress_bar=self._progress and sys.stderr.isatty(),
        )
        return vectors[to_numpy(distinct.indices)]

    @cached_property
    def _model(self) -> Any:
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError:
            raise InputError(
                '--encoder needs the `encoder` extra: pip install ".[encoder]" in a checkout.'
            ) from None
        try:  # other weight files are pickles, which can run code
            return SentenceTransformer(self.name, model_kwargs={"use_safetensors": True})
        except (OSError, ValueError) as error:
            cause = " ".join(str(error).split())
            raise InputError(f"--encoder {self.name}: cannot be loaded: {cause}") from error
