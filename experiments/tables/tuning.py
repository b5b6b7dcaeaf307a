"""Gives every method the same grid, and chooses on validation nodes."""

import json
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from experiments.tables.formats import ResultTable
from experiments.tables.planning import Planner
from experiments.tables.rows import SCORE_NAMES
from experiments.tables.runs import Run
from otgnet_jax.config import Config
from otgnet_jax.registry import settings_read, with_method_defaults
from otgnet_jax.runs.scoring import mean


class Trial(NamedTuple):
    """One point of the grid, for one method."""

    label: str
    settings: dict[str, Any]
    runs: list[Run]  # on every graph, with every seed

    def score(self, name: str) -> float | None:
        """None unless every run has one: a mean over fewer graphs would not be comparable."""
        results = [run.result() for run in self.runs]
        scores: list[Any] = [result and result["validation"][name]["ap"] for result in results]
        return None if None in scores else mean(scores)


def plan(
    planner: Planner, config: Config, seeds: int, factors: list[float], grid: Mapping[str, list]
) -> list[Trial]:
    own, trials = with_method_defaults(config).learning_rate or 0, []
    for factor, *values in product(factors, *grid.values()):
        others = dict(zip(grid, values, strict=True))
        label = ", ".join([f"rate x{factor:g}", *(f"{n}={value}" for n, value in others.items())])
        settings = {"learning_rate": float(f"{own * factor:.6g}"), **others}
        config.with_settings(**settings)  # refuses a bad value, whichever method reads it
        # Points that differ only in what the method ignores are then the same runs.
        settings = {n: value for n, value in settings.items() if n in settings_read(config.method)}
        point = config.with_settings(**settings)
        runs = [run for data in planner.data for run in planner.runs(data, point, seeds)]
        trials.append(Trial(label, settings, runs))
    return trials


def choose(
    trials: Mapping[str, Sequence[Trial]], config: Config, score: str
) -> tuple[ResultTable, str]:
    """The table of scores, and the chosen settings as TOML."""
    rows: list[dict[Any, Any]] = []
    bold, sections = set(), []
    for index, (method, points) in enumerate(trials.items()):
        own = with_method_defaults(config.with_settings(method=method))
        scores = {trial.label: trial.score(score) for trial in points}
        rows.append({"Method": method, **scores, "Chosen": "nothing"})
        if not (scored := [trial for trial in points if scores[trial.label] is not None]):
            continue
        # A tie goes to the point that changes the fewest settings.
        best = max(scored, key=lambda trial: (scores[trial.label], _unchanged(trial, own)))
        lines = [f"{name} = {json.dumps(value)}" for name, value in best.settings.items()]
        rows[-1]["Chosen"] = ", ".join(lines) or "nothing to tune"
        bold.add((index, best.label))
        sections.append("\n".join([f"[{json.dumps(method, ensure_ascii=False)}]", *lines, ""]))
    caption = (
        f"{SCORE_NAMES[score].capitalize()} AP on validation nodes, averaged over data and seeds. "
        "A rate is a multiple of the method's own learning rate. A method runs only once for the "
        "settings that it ignores."
    )
    return ResultTable("tuning", "Tuning", caption, rows, bold), "\n".join(sections)


def _unchanged(trial: Trial, config: Config) -> int:
    return sum(getattr(config, name) == value for name, value in trial.settings.items())
