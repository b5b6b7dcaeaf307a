"""A method's results on one graph, over seeds; from our runs or from `otgnet score`."""

import json
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from experiments.tables.runs import Run
from otgnet_jax.config import Config
from otgnet_jax.errors import InputError
from otgnet_jax.runs.folder import RESULT
from otgnet_jax.runs.scoring import FORMAT, SCORES, summarise

SCORE_NAMES = {score: score.replace("_", "-") for score in SCORES}


class Spread(NamedTuple):
    mean: float
    deviation: float | None  # the sample standard deviation; None for a single value


def spread(values: Iterable[float | None]) -> Spread | None:
    if not (known := [value for value in values if value is not None]):
        return None
    return Spread(statistics.fmean(known), statistics.stdev(known) if len(known) > 1 else None)


@dataclass(frozen=True)
class MethodRow:
    data: str
    method: str
    results: dict[int, dict[str, Any]]  # by seed
    failed: int = 0
    per_task_heads: bool = False
    preset: str | None = None
    changes: dict[str, Any] = field(default_factory=dict)  # the settings that are not the preset's
    variant: dict[str, str] = field(default_factory=dict)  # in a sweep, the setting and its value
    over_budget: bool = False  # keeps more than the table's replay budget
    new_splits: bool = False
    outside: bool = False

    def by_seed(self, score: str, summary: str = "ap") -> dict[int, float]:
        values = {seed: result[score][summary] for seed, result in self.results.items()}
        return {seed: value for seed, value in values.items() if value is not None}

    def score(self, score: str, summary: str = "ap") -> Spread | None:
        return spread(self.by_seed(score, summary).values())

    def seeds(self) -> str:
        return str(len(self.results)) + (f" ({self.failed} failed)" if self.failed else "")


def head_name(per_task_heads: bool) -> str:
    return "one head per task" if per_task_heads else "one head over all classes"


def outside_rows(
    places: Sequence[Path], runs: Sequence[Run], config: Config, taken: Sequence[str]
) -> list[MethodRow]:
    """The results in or under `places`. Each must match the table's data, protocol and head."""
    rows: dict[tuple[str, str], MethodRow] = {}
    for file in dict.fromkeys(file.resolve() for place in places for file in _files(place)):
        result = _read(file)
        method, seed = result["method"], result["seed"]
        matching = [run for run in runs if run.source.data_hash == result["data_hash"]]
        if not matching:
            raise InputError(f"{file}: was scored on other data than this table's")
        # Where each seed has its own split, the result must have that of its seed.
        source = next((run for run in matching if run.config.seed == seed), matching[0]).source
        if result["protocol_hash"] != source.protocol_hash:
            raise InputError(f"{file}: was scored with another split, other periods or other tasks")
        if result["config"]["per_task_heads"] != config.per_task_heads:
            raise InputError(
                f"{file}: has {head_name(not config.per_task_heads)}, and this table's rows have "
                f"{head_name(config.per_task_heads)} (see --per-task-heads of `otgnet score`)"
            )
        if method in taken:
            raise InputError(f"{file}: the name {method!r} is taken; score with another --method")
        new = MethodRow(source.name, method, {}, 0, config.per_task_heads, outside=True)
        row = rows.setdefault((source.name, method), new)
        if seed in row.results:
            raise InputError(f"{file}: {method!r} already has a result with seed {seed}")
        row.results[seed] = result
    return list(rows.values())


def _files(place: Path) -> list[Path]:
    if not (files := [place] if place.is_file() else sorted(place.rglob(RESULT))):
        raise InputError(f"{place}: there is no {RESULT} here")
    return files


def _read(file: Path) -> dict[str, Any]:
    """Takes only what the tables use, so that a damaged file fails here and not after the runs."""
    try:
        found = json.loads(file.read_bytes())
        if found["format"] == FORMAT:
            return {
                **{name: str(found[name]) for name in ("method", "data_hash", "protocol_hash")},
                **{score: summarise(found[score]["matrix"])._asdict() for score in SCORES},
                "seed": int(found["seed"]),
                "config": {"per_task_heads": found["config"]["per_task_heads"]},
                "seconds": {name: found["seconds"][name] for name in ("total", "compile", "tasks")},
            }
    except (ValueError, LookupError, TypeError):
        pass
    raise InputError(f"{file}: is not a result of `otgnet score` in format {FORMAT}")
