"""All that is needed to go on after a task, and its file: arrays in a zip, the rest as JSON."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from otgnet_jax.config import Config
from otgnet_jax.errors import InputError
from otgnet_jax.graph.capacity import Capacity
from otgnet_jax.graph.history import History
from otgnet_jax.graph.neighbours import Events, Latest
from otgnet_jax.methods.learner import Memory
from otgnet_jax.runs.catalogue import Catalogue
from otgnet_jax.runs.folder import CHECKPOINT
from otgnet_jax.tables.files import staged

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """Random keys need no place here: they follow from the seed and the task's number."""

    config: Config
    source: dict[str, Any]  # the data's `hash`, whether it is `dated`, and its feature `recipe`
    catalogue: Catalogue
    history: History
    frontier: Events  # the events at the last instant covered
    memory: Memory
    capacity: Capacity
    log: list[dict[str, Any]]  # per task: accuracy rows, curves, seconds and notes


def save(checkpoint: Checkpoint, folder: Path) -> None:
    catalogue, history = checkpoint.catalogue._asdict(), checkpoint.history._asdict()
    for table in ("latest", "latest_training"):
        history[table] = history[table]._asdict()
    ids, class_names = catalogue.pop("ids"), catalogue.pop("class_names")
    arrays, structure = jax.tree.flatten(
        {
            "catalogue": catalogue,
            "history": history,
            "frontier": checkpoint.frontier._asdict(),
            "memory": checkpoint.memory,
        }
    )
    names = [f"array_{index}" for index in range(len(arrays))]
    manifest = {
        "format": FORMAT,
        "config": asdict(checkpoint.config),
        "source": checkpoint.source,
        "capacity": checkpoint.capacity,
        "log": checkpoint.log,
        "class_names": class_names,
        "ids": ids.tolist(),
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
            if manifest["format"] == FORMAT:
                return _assemble(manifest, jax.tree.map(members.__getitem__, manifest["arrays"]))
    except MemoryError:
        raise
    except Exception as error:  # zipfile and NumPy raise a dozen kinds of error on damaged bytes
        raise InputError(f"{path}: the checkpoint is damaged ({error})") from None
    raise InputError(
        f"{path}: the checkpoint has format {manifest['format']}, and this version reads "
        f"format {FORMAT}; upgrade otgnet-jax"
    )


def _assemble(manifest: dict[str, Any], arrays: dict[str, Any]) -> Checkpoint:
    history = arrays["history"]
    for table in ("latest", "latest_training"):
        history[table] = Latest(
            **{"events": np.zeros_like(history[table]["nodes"])} | history[table]
        )
    none = np.zeros((1, 0), np.float32)
    history = {"edge_features": none, "edge_mean": none[0], "edge_scale": none[0]} | history
    catalogue = Catalogue(
        ids=np.array(manifest["ids"], object),
        class_names=tuple(manifest["class_names"]),
        **arrays["catalogue"],
    )
    return Checkpoint(
        Config(**manifest["config"]),
        manifest["source"],
        catalogue,
        History(**history),
        Events(**arrays["frontier"]),
        arrays["memory"],
        Capacity(manifest["capacity"]),
        manifest["log"],
    )
