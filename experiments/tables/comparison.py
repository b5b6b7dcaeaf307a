"""Writes tables 2 to 5 with their plots, the claims and the times."""

from collections.abc import Sequence
from pathlib import Path

from experiments.tables import launch, paper, plots
from experiments.tables.accuracy import score_table, time_table
from experiments.tables.claims import claim_table
from experiments.tables.formats import ResultTable, escape_markdown, write_text
from experiments.tables.rows import MethodRow


def write(rows: Sequence[MethodRow], score: str, out: Path) -> list[ResultTable]:
    # A table left by an earlier command would pass for one of this command's.
    for name in (*paper.TABLES, "claims", "times"):
        for suffix in ("md", "tex", "csv", *plots.FORMATS):
            (out / f"{name}.{suffix}").unlink(missing_ok=True)
    tables, ours = [], [row for row in rows if not row.outside]
    for name, members in paper.layout(list(dict.fromkeys(row.method for row in rows))).items():
        chosen = [row for method in members for row in rows if row.method == method]
        tables.append(score_table(name, paper.TABLES[name][0], chosen, score))
        plots.over_tasks(chosen, out / name)
    tables += [table for table in (claim_table(ours), time_table(ours)) if table.rows]
    for table in tables:
        table.write(out)
    return tables


def show(tables: Sequence[ResultTable], failures: Sequence[str], out: Path, save: bool) -> None:
    page = "\n".join(table.markdown() for table in tables)
    if failures:
        page += "\n### Failed runs\n\n" + "".join(f"- {escape_markdown(f)}\n" for f in failures)
    if save:
        write_text(out / "tables.md", page)
    print(page)
    launch.exit_on(failures, out)
