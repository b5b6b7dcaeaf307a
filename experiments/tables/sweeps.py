"""Varies one setting, and writes the scores as a table and a plot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from experiments.tables import plots
from experiments.tables.accuracy import score_table
from experiments.tables.formats import ResultTable
from experiments.tables.planning import Planner, RowPlan
from experiments.tables.rows import SCORE_NAMES
from otgnet_jax.config import Config


@dataclass(frozen=True)
class Sweep:
    setting: str
    values: Sequence[Any]
    rows: Sequence[RowPlan]  # for each graph, method and value

    @classmethod
    def plan(
        cls,
        planner: Planner,
        configs: Mapping[str, Config],
        preset: str | None,
        name: str,
        values: list,
    ) -> "Sweep":
        rows = [
            planner.row(data, config.with_settings(**{name: value}), preset, config)
            for data in planner.data
            for config in configs.values()
            for value in values
        ]
        return cls(name, values, rows)

    def write(self, score: str, out: Path) -> ResultTable:
        name, ticks = f"sweep-{self.setting}", list(map(str, self.values))
        rows = [
            replace(plan.with_results(), variant={self.setting: ticks[at % len(ticks)]})
            for at, plan in enumerate(self.rows)
        ]
        table = score_table(name, f"Sweep of {self.setting}", rows, score)
        table.write(out)
        lines: dict[tuple[str, str, str], list] = {}
        for row in rows:
            for each in SCORE_NAMES:
                lines.setdefault((row.data, each, row.method), []).append(row.score(each))
        plots.draw(lines, self.setting, ticks, out / name)
        return table
