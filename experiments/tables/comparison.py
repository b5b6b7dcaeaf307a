"""Writes tables 2 to 5 with their plots, the claims and the times."""

from collections.abc import Sequence
from pathlib import Path

from experiments.tables import paper, plots
from experiments.tables.accuracy import score_table, time_table
from experiments.tables.claims import claim_table
from experiments.tables.formats import ResultTable
from experiments.tables.rows import MethodRow, head_name
from otgnet_jax.config import Config


def write(
    rows: Sequence[MethodRow],
    outside: Sequence[MethodRow],
    config: Config,
    preset: str | None,
    out: Path,
) -> list[ResultTable]:
    # A table left by an earlier command would pass for one of this command's.
    for name in (*paper.TABLES, "claims", "times"):
        for suffix in ("md", "tex", "csv", "png"):
            (out / f"{name}.{suffix}").unlink(missing_ok=True)
    head, tables = head_name(config.per_task_heads), []
    found = {(row.data, row.method): row for row in (*rows, *outside)}
    data, methods = (list(dict.fromkeys(part)) for part in zip(*found, strict=True))
    for name, members in paper.layout(methods).items():
        chosen = [found[d, method] for d in data for method in members if (d, method) in found]
        tables.append(score_table(name, paper.TABLES[name][0], chosen, head, preset))
        plots.over_tasks(chosen, out / f"{name}.png")
    tables += [table for table in (claim_table(rows, head), time_table(rows)) if table.rows]
    for table in tables:
        table.write(out)
    return tables
