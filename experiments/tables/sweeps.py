"""Varies one setting, and writes the scores as a table and a plot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from experiments.tables import plots
from experiments.tables.accuracy import score_table
from experiments.tables.formats import ResultTable
from experiments.tables.planning import Planner
from experiments.tables.rows import SCORE_NAMES, MethodRow, head_name
from experiments.tables.runs import Run
from otgnet_jax.config import Config


@dataclass(frozen=True)
class Sweep:
    setting: str
    values: Sequence[Any]
    rows: Sequence[list[Run]]  # the seeds of each graph, method and value

    @classmethod
    def plan(
        cls, planner: Planner, configs: Mapping[str, Config], seeds: int, name: str, values: list
    ) -> "Sweep":
        rows = [
            planner.runs(data, config.with_settings(**{name: value}), seeds)
            for data in planner.data
            for config in configs.values()
            for value in values
        ]
        return cls(name, values, rows)

    def write(self, out: Path) -> ResultTable:
        name, rows = f"sweep-{self.setting}", [MethodRow.of(runs) for runs in self.rows]
        configs = [runs[0].config for runs in self.rows]
        heads = " or ".join(sorted({head_name(config.per_task_heads) for config in configs}))
        table = score_table(name, f"Sweep of {self.setting}", rows, heads)
        labelled = [
            dict.fromkeys(("Data", "Method"))
            | {self.setting: str(getattr(config, self.setting))}
            | dict(cells)
            for config, cells in zip(configs, table.rows, strict=True)
        ]
        table = replace(table, rows=labelled)
        table.write(out)
        lines: dict[tuple[str, str, str], list] = {}
        for row in rows:
            for score in SCORE_NAMES:
                lines.setdefault((row.data, score, row.method), []).append(row.score(score))
        plots.draw(lines, self.setting, list(map(str, self.values)), out / f"{name}.png")
        return table
