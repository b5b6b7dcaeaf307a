"""What a run gives back, and the files that it writes."""

import json
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from otgnet_jax.data.graph import TEST, UNLABELLED, VAL
from otgnet_jax.data.writing import write_table
from otgnet_jax.engine.seeds import default_device
from otgnet_jax.graph.neighbours import NOBODY
from otgnet_jax.methods import buffer
from otgnet_jax.registry import make_learner
from otgnet_jax.report import render
from otgnet_jax.runs import outlook, scoring
from otgnet_jax.runs.checkpoint import Checkpoint
from otgnet_jax.runs.folder import RESULT
from otgnet_jax.runs.prediction import Prediction, classify
from otgnet_jax.runs.scoring import SCORES
from otgnet_jax.tables.files import staged

_PACKAGES = ("otgnet-jax", "jax", "flax", "optax", "numpy")


@dataclass(frozen=True, eq=False)
class Result:
    """A finished run. Pass it to `update` or `predict` to go on from it."""

    checkpoint: Checkpoint
    seconds: dict[str, Any]
    folder: Path | None = None

    @property
    def class_incremental(self) -> scoring.Summary:
        """Test accuracy with the choice among all classes seen so far: the headline."""
        return self.summary("class_incremental")

    @property
    def task_incremental(self) -> scoring.Summary:
        """Test accuracy with each node's task given."""
        return self.summary("task_incremental")

    def summary(self, score: str, part: str = "test") -> scoring.Summary:
        """`part` is "test" or "validation"."""
        return scoring.summaries(self._rows(part))[score]

    def _rows(self, part: str) -> list[dict[str, Any]]:
        return [entry[part] for entry in self.checkpoint.log]

    @cached_property
    def hidden(self) -> Prediction:
        """The probabilities and embedding of every validation, test and unlabelled node."""
        return classify(self.checkpoint, self.checkpoint.catalogue.among(VAL, TEST, UNLABELLED))

    @property
    def predictions(self) -> pd.DataFrame:
        return self.hidden.table

    @cached_property
    def latest(self) -> dict[str, Any] | None:
        """Where no tasks are named: the expected `accuracy` on the latest nodes, and its basis."""
        return None if self._nodes is None else outlook.expected(self._nodes)

    @cached_property
    def _nodes(self) -> pd.DataFrame | None:
        named = self.checkpoint.history.facts.names_tasks
        return None if named else outlook.node_table(self.checkpoint, self.hidden)

    @property
    def triads(self) -> pd.DataFrame:
        """The replay buffer. A single node has no `p` and `q`."""
        checkpoint, catalogue = self.checkpoint, self.checkpoint.catalogue
        stored = make_learner(checkpoint.config).buffer(checkpoint.memory) or buffer.empty()
        ids = np.where(stored["nodes"] == NOBODY, "", catalogue.ids[stored["nodes"]])
        return pd.DataFrame(
            {
                "class": np.array(catalogue.class_names, object)[stored["label"]],
                "kind": np.array(buffer.KIND_NAMES, object)[stored["kind"]],
                **dict(zip(("s", "p", "q"), ids.T, strict=True)),
                "score": stored["score"],
                "coverage_gain": stored["gain"],
            }
        )

    def to_dict(self) -> dict[str, Any]:
        """The content of result.json."""
        checkpoint, catalogue = self.checkpoint, self.checkpoint.catalogue
        hidden = catalogue.among(VAL, TEST, UNLABELLED)
        truth, predicted = catalogue.truth[hidden], self.hidden.probabilities.argmax(axis=1)
        tested = (catalogue.split[hidden] == TEST) & (truth < len(catalogue.class_task))
        rows, classes = self._rows("test"), (catalogue.class_names, catalogue.class_task)
        return scoring.result_content(rows, *classes, predicted[tested], truth[tested]) | {
            "method": checkpoint.config.method,
            "seed": checkpoint.config.seed,
            "config": checkpoint.config.to_dict(),
            "versions": {name: version(name) for name in _PACKAGES},
            "device": default_device().device_kind,
            "data_hash": checkpoint.source["hash"],
            "validation": {score: self.summary(score, "validation")._asdict() for score in SCORES},
            "latest": self.latest,
            "notes": [entry["notes"] for entry in checkpoint.log],
            "seconds": self.seconds,
        }

    def write(self, folder: Path) -> None:
        """result.json comes last: a folder that has it is whole."""
        content, triads = self.to_dict(), self.triads
        for name, table in (("predictions.csv", self.predictions), ("triads.csv", triads)):
            write_table(folder / name, dict(table.items()), overwrite=True)
        curves = [point for entry in self.checkpoint.log for point in entry["curves"]]
        nodes = self._nodes
        own_data = None if nodes is None else (nodes, outlook.about(self.checkpoint, nodes))
        with staged(folder / "report.html", overwrite=True) as path:
            path.write_text(render(content, curves, triads, own_data), "utf-8")
        with staged(folder / RESULT, overwrite=True) as path:
            path.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n")
