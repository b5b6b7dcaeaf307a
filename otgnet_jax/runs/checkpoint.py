"""All that is needed to go on after a task, and its file: arrays in a zip, the rest as JSON."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from otgnet_jax.config import Config
from otgnet_jax.data.graph import Touches
from otgnet_jax.errors import InputError
from otgnet_jax.graph.facts import Facts
from otgnet_jax.graph.history import History
from otgnet_jax.graph.neighbours import Events, Latest
from otgnet_jax.methods.learner import Memory
from otgnet_jax.runs import migration
from otgnet_jax.runs.catalogue import Catalogue
from otgnet_jax.runs.folder import CHECKPOINT, CURVES, RESULT
from otgnet_jax.tables.files import staged

FORMAT = 2
_FLAGS = ("hashed_width", "dropped_width", "names_tasks", "gives_split")  # no arrays


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """Random keys need no place here: they follow from the seed and the task's number."""

    config: Config
    # The data's `hash`, whether it is `dated`, its feature `recipe`, the `builds` learned, their
    # `linking`, and the number of `tasks` at which the run ends.
    source: dict[str, Any]
    catalogue: Catalogue
    history: History
    memory: Memory
    log: list[dict[str, Any]]  # per task: accuracy rows, curves, seconds and notes


def save(checkpoint: Checkpoint, folder: Path) -> None:
    catalogue, history = checkpoint.catalogue._asdict(), _plain(checkpoint.history)
    del history["features"], history["edge_features"]  # they follow from the facts
    ids, class_names = catalogue.pop("ids"), catalogue.pop("class_names")
    flags = {name: history["facts"].pop(name) for name in _FLAGS}
    texts = history["facts"].pop("texts")
    arrays, structure = jax.tree.flatten(
        {"catalogue": catalogue, "history": history, "memory": checkpoint.memory}
    )
    names = [f"array_{index}" for index in range(len(arrays))]
    manifest = {
        "format": FORMAT,
        "config": checkpoint.config.to_dict(),
        "source": checkpoint.source,
        "log": checkpoint.log,
        "class_names": class_names,
        "ids": ids.tolist(),
        "texts": None if texts is None else texts.tolist(),
        "flags": flags,
        "arrays": jax.tree.unflatten(structure, names),
    }
    members: dict[str, Any] = dict(zip(names, arrays, strict=True))
    members["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    with staged(folder / CHECKPOINT, overwrite=True) as path, path.open("wb") as file:
        np.savez(file, **members)
        file.flush()
        os.fsync(file.fileno())


def load(folder: Path) -> Checkpoint:
    path = folder / CHECKPOINT
    if not path.is_file():
        raise InputError(f"{path}: no such file; give the folder of a run that finished a task")
    try:
        # The zip's checksums catch damage as each array is read.
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as members:
            manifest = json.loads(members["manifest"].tobytes())
            if manifest["format"] in (1, FORMAT):
                arrays = jax.tree.map(members.__getitem__, manifest["arrays"])
                if manifest["format"] == 1:
                    migration.from_format_1(manifest, arrays)
                return _assemble(manifest, arrays)
    except MemoryError:
        raise
    except Exception as error:  # zipfile and NumPy raise a dozen kinds of error on damaged bytes
        raise InputError(f"{path}: the checkpoint is damaged ({error})") from None
    raise InputError(
        f"{path}: the checkpoint has format {manifest['format']}, and this version reads "
        f"up to format {FORMAT}; upgrade otgnet-jax"
    )


def load_finished(folder: Path) -> Checkpoint:
    """Refuses the checkpoint of a run that was stopped on its way."""
    if (folder / RESULT).exists() or not (folder / CURVES).exists():
        checkpoint = load(folder)
        if len(checkpoint.log) >= checkpoint.source.get("tasks", 0):
            return checkpoint
    raise InputError(
        f"{folder}: this run has not finished. Repeat its command with --out {folder} --resume"
    )


def _plain(value: Any) -> Any:
    """Named tuples as dicts, at any depth."""
    if not isinstance(value, tuple):
        return value
    return {name: _plain(each) for name, each in value._asdict().items()}  # type: ignore[attr-defined]


def _assemble(manifest: dict[str, Any], arrays: dict[str, Any]) -> Checkpoint:
    history, texts = arrays["history"], manifest["texts"]
    facts = history["facts"] | manifest["flags"]
    facts |= {
        "events": Events(**facts["events"]),
        "texts": None if texts is None else np.array(texts, object),
        "touches": facts["touches"] and Touches(**facts["touches"]),
    }
    history |= {table: Latest(**history[table]) for table in ("latest", "latest_training")}
    history |= {"facts": Facts(**facts), "features": None, "edge_features": None}
    catalogue = Catalogue(
        ids=np.array(manifest["ids"], object),
        class_names=tuple(manifest["class_names"]),
        **arrays["catalogue"],
    )
    return Checkpoint(
        Config.from_dict(manifest["config"]),
        manifest["source"],
        catalogue,
        History(**history).standardised(),
        arrays["memory"],
        manifest["log"],
    )
