"""The command line of `python -m experiments.tables`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from experiments.tables import options as shared
from otgnet_jax.cli import options
from otgnet_jax.errors import InputError


def tables(
    data: shared.Data,
    out: shared.Out,
    seeds: shared.Seeds = 3,
    methods: shared.Methods = None,
    sweep: Annotated[
        list[str] | None,
        Option(metavar="NAME=V1,V2", help="In place of the tables, vary M, K or any setting."),
    ] = None,
    outside: Annotated[
        list[Path] | None, Option(help="A folder with results of `otgnet score`, to add as rows.")
    ] = None,
    tuned: Annotated[
        Path | None, Option(help="Settings per method, as `experiments.tune` writes them.")
    ] = None,
    *,
    training: options.Training,
    plugins: options.Plugins = None,
    device: options.Device = None,
    workers: shared.Workers,
) -> None:
    """Run methods x data x seeds, and write the paper's tables 2 to 5. Finished runs are kept."""
    from experiments.tables import comparison, launch, paper
    from experiments.tables.formats import escape_markdown, write_text
    from experiments.tables.planning import Planner
    from experiments.tables.rows import MethodRow, outside_rows
    from experiments.tables.sweeps import Sweep

    base = training.config()
    data, methods = shared.sort_words(data, methods)
    planner = Planner(data, out, plugins, device)
    names = planner.methods(methods or ([paper.OTGNET] if sweep else None))
    configs = shared.row_configs(base, names, tuned)
    if sweep and outside:
        raise InputError("--outside adds rows to the tables, and cannot join a --sweep")
    sweeps = [Sweep.plan(planner, configs, seeds, *shared.parse_values(s)) for s in sweep or ()]
    rows = [row for each in sweeps for row in each.rows] or [
        planner.runs(name, config, seeds) for name in planner.data for config in configs.values()
    ]
    sources = list(dict.fromkeys(row[0].source for row in rows))
    added = outside_rows(outside or [], sources, base, taken=planner.methods(None))

    planner.claim()
    failures = launch.finish([run for row in rows for run in row], out, workers)

    written = [each.write(out) for each in sweeps] or comparison.write(
        [MethodRow.of(row) for row in rows], added, base, training.preset, out
    )
    page = "\n".join(table.markdown() for table in written)
    if failures:
        page += "\n### Failed runs\n\n" + "".join(f"- {escape_markdown(f)}\n" for f in failures)
    if not sweeps:
        write_text(out / "tables.md", page)
    print(page)
    launch.exit_on(failures, out)
