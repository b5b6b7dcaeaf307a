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
    preset: options.Preset = None,
    config_file: options.ConfigFile = None,
    settings: options.Settings = None,
    epochs: options.Epochs = None,
    patience: options.Patience = None,
    tasks: shared.Tasks = None,
    split_seed: options.SplitSeed = None,
    classes_per_task: options.ClassesPerTask = None,
    periods: options.Periods = None,
    plugins: options.Plugins = None,
    device: options.Device = None,
    jobs: shared.Jobs = 1,
    slurm: shared.OnSlurm = False,
    partition: shared.Partition = None,
    account: shared.Account = None,
    time: shared.Time = 120,
    cpus: shared.Cpus = 4,
    gpus: shared.Gpus = 0,
    memory: shared.Memory = None,
) -> None:
    """Try one grid on every method, and choose by class-incremental AP on validation nodes."""
    from experiments.tables import launch, tuning
    from experiments.tables.formats import write_text
    from experiments.tables.planning import Planner
    from experiments.tables.slurm import Slurm

    base = options.make_config(
        preset,
        config_file,
        settings,
        epochs=epochs,
        patience=patience,
        tasks=tasks,
        split_seed=split_seed,
        classes_per_task=classes_per_task,
        periods=periods,
    )
    _, factors = shared.parse_values(f"rates={rates}")
    if not all(type(factor) in (int, float) and factor > 0 for factor in factors):
        raise InputError(f"--rates takes numbers above zero, such as 0.3,1,3, not {rates!r}")
    axes = dict(map(shared.parse_values, grid or ()))
    if "learning_rate" in axes:
        raise InputError("--grid cannot vary learning_rate: use --rates")
    shared.refuse_shared(list(axes))
    data, methods = shared.sort_words(data, methods)
    planner = Planner(data, out, plugins, device)
    trials = {
        method: tuning.plan(planner, base.with_settings(method=method), seeds, factors, axes)
        for method in planner.methods(methods)
    }

    planner.claim()
    cluster = Slurm(partition, account, time, cpus, gpus, memory) if slurm or partition else None
    runs = [run for points in trials.values() for trial in points for run in trial.runs]
    failures = launch.finish(runs, out, jobs, cluster)

    table, chosen = tuning.choose(trials, base)
    table.write(out)
    write_text(out / "tuned.toml", chosen)
    print(table.markdown())
    launch.exit_on(failures, out)


if __name__ == "__main__":
    shared.main(tune)
