"""`python -m experiments.tune`: equal tuning effort for every row of the tables."""

from typing import Annotated

from typer import Option

from experiments.tables import options as shared
from otgnet_jax.cli import options
from otgnet_jax.errors import InputError


def tune(
    data: shared.Data,
    out: shared.Out,
    seeds: shared.Seeds = 1,
    methods: shared.Methods = None,
    rates: Annotated[str, Option(help="Multiples of each method's learning rate.")] = "0.3,1,3",
    grid: Annotated[
        list[str] | None, Option(metavar="NAME=V1,V2", help="One more axis of the grid.")
    ] = None,
    score: shared.Score = None,
    new_splits: shared.NewSplits = False,
    *,
    training: options.Training,
    plugins: options.Plugins = None,
    device: options.Device = None,
    workers: shared.Workers,
) -> None:
    """Try one grid on every method, and choose by AP on validation nodes."""
    from experiments.tables import launch, tuning
    from experiments.tables.formats import write_text
    from experiments.tables.planning import Planner

    data, methods = shared.sort_words(data, methods)
    planner = Planner(data, out, plugins, device, shared.SeedOptions(new_splits=new_splits))
    base = training.config()
    score = shared.chosen_score(score, base)
    _, factors = shared.parse_values(f"rates={rates}")
    if not all(type(factor) in (int, float) and factor > 0 for factor in factors):
        raise InputError(f"--rates takes numbers above zero, such as 0.3,1,3, not {rates!r}")
    axes = dict(map(shared.parse_values, grid or ()))
    if "learning_rate" in axes:
        raise InputError("--grid cannot vary learning_rate: use --rates")
    shared.refuse_shared(list(axes))
    trials = {
        method: tuning.plan(planner, base.with_settings(method=method), seeds, factors, axes)
        for method in planner.methods(methods)
    }

    planner.claim()
    runs = [run for points in trials.values() for trial in points for run in trial.runs]
    failures = launch.finish(runs, out, workers)

    table, chosen = tuning.choose(trials, base, score)
    table.write(out)
    write_text(out / "tuned.toml", chosen)
    print(table.markdown())
    launch.exit_on(failures, out)


if __name__ == "__main__":
    shared.main(tune)
