"""All the facts that a chain of builds has been given. Each folder keeps them for the next."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from otgnet_jax.data.changes import joined_touches, keys
from otgnet_jax.data.graph import UNASSIGNED, Log, Removals, TemporalGraph, Touches
from otgnet_jax.data.reading import read_table
from otgnet_jax.errors import InputError, warn
from otgnet_jax.tables.columns import TEXT, find, sorted_codes, text_array, to_arrow, to_numpy
from otgnet_jax.tables.numbers import read_numbers

TOUCHES, ITEMS, FEATURES = "history.parquet", "known_items.parquet", "known_features.npy"
FILES = TOUCHES, ITEMS  # those that every ledger has


@dataclass(frozen=True, eq=False)
class Ledger:
    """The arrays but the touches have one row per item, in the order of the ids."""

    ids: pa.Array
    label: np.ndarray  # object; "" for none
    text: np.ndarray  # object; "" for none
    split: np.ndarray  # UNASSIGNED where none was given
    features: np.ndarray  # all but the hashed text, which is quicker to make again than to store
    touches: Touches
    removals: Removals

    @classmethod
    def empty(cls, width: int = 0) -> "Ledger":
        none = np.zeros(0, object)
        touches = Touches(*(np.zeros(0, kind) for kind in (np.uint64, np.int32, np.int64)))
        features = np.zeros((0, width), np.float32)
        return cls(text_array([]), none, none, np.zeros(0, np.int8), features, touches, Removals())

    def with_ids(self, ids: pa.Array) -> "Ledger":
        """A copy with these items, in which new ones are blank."""
        before = find(ids, self.ids)

        def spread(values: np.ndarray, blank: Any) -> np.ndarray:
            result = np.full((len(ids), *values.shape[1:]), blank, values.dtype)
            result[before >= 0] = values[before[before >= 0]]
            return result

        item = find(self.ids, ids)[self.touches.item]
        return Ledger(
            ids,
            spread(self.label, ""),
            spread(self.text, ""),
            spread(self.split, UNASSIGNED),
            spread(self.features, 0),
            self.touches._replace(item=item).take(item >= 0),
            self.removals,
        )

    def write(self, folder: Path) -> None:
        from pyarrow import parquet

        removed = {name: each.tolist() for name, each in self.removals._asdict().items()}
        touches = self.touches._asdict()
        parquet.write_table(
            pa.table(touches, metadata={"removed": json.dumps(removed)}), folder / TOUCHES
        )
        cells = {name: to_arrow(getattr(self, name)) for name in ("label", "text", "split")}
        parquet.write_table(pa.table({"item": self.ids, **cells}), folder / ITEMS)
        if self.features.shape[1]:
            np.save(folder / FEATURES, self.features)


def read_ledger(folder: Path, recipe: dict[str, Any], width: int = 0) -> Ledger:
    """`width` is that of the stored features; with 0 they are left unread."""
    from pyarrow import parquet

    if recipe["format"] == 1:
        return _from_format_1(folder, width)
    try:
        items, log = (parquet.ParquetFile(folder / name).read() for name in (ITEMS, TOUCHES))
        removed = json.loads(log.schema.metadata[b"removed"])
        return Ledger(
            ids=to_arrow(items["item"]).cast(TEXT),
            features=np.load(folder / FEATURES) if width else np.zeros((len(items), 0), np.float32),
            touches=Touches(*(to_numpy(to_arrow(log[name])) for name in Touches._fields)),
            removals=Removals(**{name: np.array(ids, np.uint64) for name, ids in removed.items()}),
            **{name: to_numpy(to_arrow(items[name])) for name in ("label", "text", "split")},
        )
    except (OSError, ValueError, KeyError, TypeError, EOFError) as error:
        raise InputError(f"{folder}: its stored facts cannot be read: {error}") from error


def with_ledger(graph: TemporalGraph, folder: Path, recipe: dict[str, Any]) -> TemporalGraph:
    """Adds a built folder's texts and log, unless they were left out of it."""
    if recipe.get("format", 1) == 1 or not all((folder / name).exists() for name in FILES):
        return graph
    ledger = read_ledger(folder, recipe)
    texts = np.append(ledger.text, "")[find(text_array(graph.node_ids), ledger.ids)]
    graph = replace(graph, texts=texts if any(texts) else None)
    if "links" not in recipe:  # saved from a graph that had only texts
        return graph
    if len(graph.time) != recipe["events"]:
        warn(f"{graph.sources.edges}: was edited after the build, so its log is not used.")
        return graph
    log = Log(
        to_numpy(ledger.ids), ledger.touches, recipe["links"], recipe["window"], ledger.removals
    )
    return replace(graph, log=log)


def write_texts_and_log(graph: TemporalGraph, folder: Path) -> dict[str, Any]:
    """For `with_ledger` to read back. Gives what the folder's recipe must say of them."""
    log, ids, ledger = graph.log, text_array(graph.node_ids), Ledger.empty()
    if log is None and graph.texts is None:
        return {}
    if log is not None:
        ledger = ledger.with_ids(text_array(log.ids))
        ledger = replace(ledger, touches=log.touches, removals=log.removals)
    ledger = ledger.with_ids(sorted_codes(pa.concat_arrays([ledger.ids, ids]))[0])
    ledger.text[find(ids, ledger.ids)] = "" if graph.texts is None else graph.texts
    ledger.write(folder)
    linking = {"links": log.links, "window": log.window} if log else {}
    return {"events": len(graph.time), **linking}


def user_keys(users: pa.Array) -> np.ndarray:
    encoded = users.dictionary_encode()
    return keys(encoded.dictionary.to_pylist())[to_numpy(encoded.indices)]


def _from_format_1(folder: Path, width: int) -> Ledger:
    """It held labels and each user's last few touches, but no text and no features."""
    items = read_table(folder / ITEMS, ("item", "label"))
    rows = read_table(folder / TOUCHES, ("user", "item", "time"))
    ids = items.ids("item").unique()  # 1 and 1.0 were two items
    items = items.take(find(ids, items.ids("item")))
    ledger = Ledger.empty(width).with_ids(ids)
    item = find(rows.ids("item"), ledger.ids)
    touches = Touches(user_keys(rows.ids("user")), item, read_numbers(rows, "time"))
    return replace(ledger, label=to_numpy(items.text("label")), touches=joined_touches(touches))
