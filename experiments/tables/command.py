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
    methods: shared.Methods = None,
    sweep: Annotated[
        list[str] | None,
        Option(metavar="NAME=V1,V2", help="In place of the tables, vary M, K or any setting."),
    ] = None,
    outside: Annotated[
        list[Path] | None, Option(help="A folder with results of `otgnet score`, to add as rows.")
    ] = None,
    tuned: shared.Tuned = None,
    score: shared.Score = None,
    *,
    seeds: shared.SeedOptions,
    training: options.Training,
    plugins: options.Plugins = None,
    device: options.Device = None,
    workers: shared.Workers,
) -> None:
    """Run methods x data x seeds, and write the paper's tables 2 to 5. Finished runs are kept."""
    from experiments.tables import comparison, launch, paper
    from experiments.tables.planning import Planner
    from experiments.tables.rows import outside_rows
    from experiments.tables.sweeps import Sweep

    data, methods = shared.sort_words(data, methods)
    planner = Planner(data, out, plugins, device, seeds)  # first, as plug-ins declare settings
    base, preset = training.config(), training.preset
    score = shared.chosen_score(score, base)
    names = planner.methods(methods or ([paper.OTGNET] if sweep else None))
    configs = shared.row_configs(base, names, tuned)
    if sweep and outside:
        raise InputError("--outside adds rows to the tables, and cannot join a --sweep")
    sweeps = [Sweep.plan(planner, configs, preset, *shared.parse_values(s)) for s in sweep or ()]
    plans = [row for each in sweeps for row in each.rows] or [
        planner.row(name, config, preset, base)
        for name in planner.data
        for config in configs.values()
    ]
    runs = [run for plan in plans for run in plan.runs]
    added = outside_rows(outside or [], runs, base, taken=planner.methods(None))

    planner.claim()
    failures = launch.finish(runs, out, workers)

    written = [each.write(score, out) for each in sweeps] or comparison.write(
        [*(plan.with_results() for plan in plans), *added], score, out
    )
    comparison.show(written, failures, out, save=not sweeps)
