"""An item's features: those of its text, then its embedding, then those of its columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.format import write_array_header_1_0

from otgnet_jax.data import changes
from otgnet_jax.data.build.columns import WIDTHS, column_features, column_kind, fill_missing
from otgnet_jax.data.build.delivery import Items, as_list
from otgnet_jax.data.build.embeddings import Embeddings
from otgnet_jax.data.build.language_model import LanguageModel
from otgnet_jax.data.build.text import TextEncoder, encode, hashed_width, make_encoder
from otgnet_jax.data.ledger import Ledger
from otgnet_jax.data.nodes import NodeTable
from otgnet_jax.errors import InputError, warn
from otgnet_jax.tables.columns import find, text_array
from otgnet_jax.tables.table import column_key

_BLOCK_ITEMS = 50_000


@dataclass(frozen=True)
class FeatureLayout:
    """What the features are made of. Later builds inherit it."""

    text: str | None = None  # the recipe of the text's features
    text_width: int = 0
    model: str | None = None  # of --encoder, with the start of its embedding of one sentence
    probe: list[float] | None = None
    embedding_width: int = 0
    columns: dict[str, str] = field(default_factory=dict)  # "number" or "category", by name

    @property
    def recipe(self) -> str | None:
        embeddings = [f"given embeddings, width {self.embedding_width}"] * bool(
            self.embedding_width
        )
        columns = [f"{kind} {name}" for name, kind in self.columns.items()]
        return "; ".join(filter(None, [self.text, *embeddings, *columns])) or None

    @property
    def stored_widths(self) -> list[int]:
        """Of each part in a `Ledger`'s features."""
        text = self.text_width - hashed_width(self.text)
        return [text, self.embedding_width, *(WIDTHS[kind] for kind in self.columns.values())]


class Content(NamedTuple):
    """What one build is given to make features from."""

    layout: FeatureLayout
    encoder: TextEncoder | None
    embeddings: Embeddings | None
    items: Items

    def enter(self, ledger: Ledger, nodes: NodeTable, gone: np.ndarray) -> np.ndarray:
        """Writes it into the ledger, and gives the items whose text or features changed."""
        rows, (table, _, texts) = np.flatnonzero((nodes.position >= 0) & ~gone), self.items
        bounds = np.cumsum(self.layout.stored_widths)[:-1]
        of_text, embedded, *of_columns = np.split(ledger.features, bounds, axis=1)
        edited = rows[:0]
        if texts is not None:
            edited = changes.overwrite(ledger.text, rows, texts[nodes.position[rows]], blank="")
        if self.encoder is not None and of_text.shape[1]:
            of_text[edited] = encode(self.encoder, text_array(ledger.text[edited]))
        if self.embeddings is not None:
            edited = np.union1d(edited, _enter_embeddings(embedded, self.embeddings, nodes))
        for (name, kind), stored in zip(self.layout.columns.items(), of_columns, strict=True):
            before, given = stored.copy(), column_features(table, name, kind)
            changes.overwrite(stored, rows, given[nodes.position[rows]], blank=0)
            if kind == "number":
                fill_missing(stored, ~gone)
            edited = np.union1d(edited, np.flatnonzero((stored != before).any(axis=1)))
        return edited

    def write(self, file: Path, ledger: Ledger, rows: np.ndarray) -> None:
        """These items' features as an .npy file, a block at a time."""
        hashed = hashed_width(self.layout.text)
        shape = len(rows), hashed + ledger.features.shape[1]
        with file.open("wb") as out:
            write_array_header_1_0(out, {"descr": "<f4", "fortran_order": False, "shape": shape})
            for block in _blocks(rows):
                parts = [ledger.features[block]]
                if self.encoder is not None and hashed:
                    parts.insert(0, encode(self.encoder, text_array(ledger.text[block])))
                out.write(np.hstack(parts, dtype="<f4").tobytes())


def wanted_columns(given: Sequence[str], past: FeatureLayout | None) -> dict[str, str | None]:
    """Each name, and its kind if it is written as NAME:KIND or inherited."""
    wanted: dict[str, str | None] = {}
    for typed in as_list(given):
        name, _, kind = typed.rpartition(":")
        wanted |= {column_key(name): kind} if kind in WIDTHS else {column_key(typed): None}
    if past is None:
        return dict(sorted(wanted.items()))
    for name, stated in wanted.items():
        if name not in past.columns or stated not in (None, past.columns[name]):
            raise InputError(f"--feature-column {name}: the previous build had no such feature.")
    return dict(past.columns)


def choose_encoder(
    has_text: bool,
    past: FeatureLayout | None,
    glove: str | Path | None,
    width: int | None,
    model: str | Path | None,
    progress: bool,
) -> TextEncoder | None:
    if model is not None and (glove, width) != (None, None):
        raise InputError("--encoder takes the place of --glove and --text-width. Give one.")
    chosen = (glove, width, model) != (None, None, None)
    if not chosen and not (has_text if past is None else past.text):
        return None
    encoder: TextEncoder
    if past is not None and past.model and glove is None and width is None:
        encoder = LanguageModel(model or past.model, progress, past)
        if encoder.name != past.model:
            encoder.check()
    elif model is not None:
        encoder = LanguageModel(model, progress)
    else:
        encoder = make_encoder(glove, width if chosen or past is None else past.text_width)
    if past is not None and encoder.recipe != past.text:
        raise InputError(
            f"The previous build's text features are {past.text or 'absent'}, but these would be "
            f"{encoder.recipe}. Give the same --glove, --text-width or --encoder as then."
        )
    return encoder


def choose_layout(
    past: FeatureLayout | None,
    encoder: Any,
    embeddings: Embeddings | None,
    columns: dict[str, str | None],
    items: Items,
) -> FeatureLayout:
    width = 0 if embeddings is None else embeddings.values.shape[1]
    if past is None:
        kinds = {name: kind or column_kind(items.table, name) for name, kind in columns.items()}
        past = FeatureLayout(embedding_width=width, columns=kinds)
    elif embeddings is not None and width != past.embedding_width:
        raise InputError(
            f"{embeddings.source}: has {width} features an item, but the previous build's "
            f"--features had {past.embedding_width}."
        )
    if isinstance(encoder, LanguageModel):
        past = replace(past, model=encoder.name, probe=encoder.probe)
    return replace(past, text=encoder.recipe, text_width=encoder.width) if encoder else past


def refuse_lacking(content: Content, past: Ledger) -> None:
    """New items need every source of features. A table of labels for known ones needs none."""
    layout, (table, nodes, texts) = content.layout, content.items
    if (find(nodes.ids, past.ids) >= 0).all():
        return
    lacking = ["text"] * (layout.text is not None and texts is None)
    for name in lacking + [name for name in layout.columns if name not in table]:
        raise InputError(f"{table.source}: there is no column named {name} to make features from.")
    if layout.embedding_width and content.embeddings is None:
        raise InputError(f"{table.source}: has new items, so give their embeddings in --features.")


def _enter_embeddings(stored: np.ndarray, given: Embeddings, nodes: NodeTable) -> np.ndarray:
    rows = find(given.ids, nodes.ids)
    if (unknown := rows < 0).any():
        cause = f"{unknown.sum():,} of its ids, such as {given.ids[unknown.argmax()].as_py()!r}"
        if unknown.all():
            raise InputError(f"{given.source}: all {cause}, are no items.")
        warn(f"{given.source}: {cause}, are no items yet, and are not used.")
    blocks = _blocks(np.flatnonzero(~unknown))
    edited = [changes.overwrite(stored, rows[at], given.values[at], blank=0) for at in blocks]
    if (bare := (nodes.position >= 0) & ~stored.any(axis=1)).any():
        example = nodes.ids[bare.argmax()].as_py()
        warn(f"{given.source}: lacks {bare.sum():,} items, such as {example!r}. They get zeros.")
    return np.concatenate(edited)


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, len(rows) // _BLOCK_ITEMS + 1)
