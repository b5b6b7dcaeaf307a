"""What the command lines of `tables` and `tune` share."""

import re
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from otgnet_jax.cli.exits import run_app
from otgnet_jax.cli.options import parse_setting, with_groups
from otgnet_jax.config import Config
from otgnet_jax.errors import InputError

Data = Annotated[
    list[str], Argument(help="Data folders, NAME.csv in the authors' format, or `demo`.")
]
Out = Annotated[Path, Option(help="A new folder, or that of an earlier table or tuning.")]
Seeds = Annotated[int, Option(min=1, help="Runs for each row, with seeds 0, 1 and so on.")]
NewSplits = Annotated[bool, Option("--new-splits", help="Seed n also draws split number n.")]
Methods = Annotated[list[str] | None, Option(metavar="NAME,NAME", help="[default: all]")]
Tuned = Annotated[
    Path | None, Option(help="Settings per method, as `experiments.tune` writes them.")
]
Score = Annotated[
    str | None,
    Option(
        metavar="class|task", help="[default: task-incremental with a head per task, else class]"
    ),
]

_PAPER_NAMES = {"m": "triads", "k": "candidates", "γ": "gamma", "ρ": "rho", "β": "beta"}


@dataclass(frozen=True)
class SeedOptions:
    """How often each row runs."""

    seeds: Seeds = 3
    seeds_for: Annotated[
        list[str] | None,
        Option(metavar="[DATA:]NAME,NAME=N", help="Another number of seeds for these methods."),
    ] = None
    new_splits: NewSplits = False

    def rules(self) -> list[tuple[str, str, int]]:
        """The graph (empty for all), the method and its seeds. Of two rules, the later holds."""
        rules = []
        for text in self.seeds_for or ():
            if not (typed := re.fullmatch(r"(?:(.+):)?([^:]+)=\s*([1-9]\d*)", text)):
                raise InputError(f"--seeds-for takes NAME,NAME=N or DATA:NAME,NAME=N, not {text!r}")
            rules += [(typed[1] or "", name.strip(), int(typed[3])) for name in typed[2].split(",")]
        return rules


@dataclass(frozen=True)
class Workers:
    """Where the jobs run."""

    jobs: Annotated[
        int,
        Option(min=1, help="Workers, which divide the cores and GPUs; on Slurm, per allocation."),
    ] = 1
    slurm: Annotated[bool, Option("--slurm", help="Submit to Slurm; --partition implies it.")] = (
        False
    )
    partition: Annotated[str | None, Option(help="Slurm: the partition.")] = None
    account: Annotated[str | None, Option(help="Slurm: the account.")] = None
    time: Annotated[int, Option(min=3, help="Slurm: minutes until a job is requeued.")] = 120
    cpus: Annotated[int, Option(min=1, help="Slurm: cores for each worker.")] = 4
    gpus: Annotated[int, Option(min=0, help="Slurm: GPUs for each allocation.")] = 0
    memory: Annotated[int | None, Option(min=1, help="Slurm: gigabytes for each allocation.")] = (
        None
    )


def main(command: Callable[..., None]) -> None:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command()(with_groups(command))
    run_app(app)


def chosen_score(typed: str | None, config: Config) -> str:
    kind = (typed or ("task" if config.per_task_heads else "class")).removesuffix("-incremental")
    if kind not in ("class", "task"):
        raise InputError(f"--score takes class or task, not {typed!r}")
    return f"{kind}_incremental"


def sort_words(data: list[str], methods: list[str] | None) -> tuple[list[str], list[str] | None]:
    """In `DATA --methods a b`, the parser takes b for data. Gives such words back."""
    from otgnet_jax.registry import BUILT_IN

    stray = [word for word in data[1:] if methods and word in BUILT_IN and not Path(word).exists()]
    return [word for word in data if word not in stray], methods and methods + stray


def parse_values(text: str) -> tuple[str, list[Any]]:
    """NAME=V1,V2, where NAME is a setting or the paper's letter for one."""
    name, _, typed = text.partition("=")
    name = name.strip().lower().replace("-", "_")
    name = _PAPER_NAMES.get(name, name)
    values = [parse_setting(f"{name}={value}")[1] for value in typed.split(",") if value.strip()]
    if not values:
        raise InputError(f"expected NAME=VALUE,VALUE,... and got {text!r}")
    if name in ("method", "seed"):
        raise InputError(f"{text}: use --{name}s to vary the {name}")
    return name, list(dict.fromkeys(values))


def row_configs(base: Config, methods: Sequence[str], tuned: Path | None) -> dict[str, Config]:
    """Each method's settings: the table's, then its own section of the `tuned` file."""
    from otgnet_jax.registry import find_method

    configs = {method: base.with_settings(method=method) for method in methods}
    try:
        sections = tomllib.loads(tuned.read_text("utf-8-sig")) if tuned else {}
        for method, settings in sections.items():
            if not isinstance(settings, dict):
                raise InputError(f"{method} must stand under a [method] heading")
            find_method(method)
            refuse_shared(list(settings))
            if method in configs:
                configs[method] = configs[method].with_settings(**settings)
    except (OSError, ValueError) as error:
        raise InputError(f"{tuned}: {error}") from None
    return configs


def refuse_shared(names: Sequence[str]) -> None:
    from otgnet_jax.runs.outside import SHARED_SETTINGS

    for name in names:
        if name in (*SHARED_SETTINGS, "method", "seed"):
            raise InputError(f"{name} cannot be set for one method: all rows of a table share it")
