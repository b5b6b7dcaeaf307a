"""Arguments and options that several commands share."""

import tomllib
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import update_wrapper
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from otgnet_jax.cli import exits
from otgnet_jax.errors import InputError

if TYPE_CHECKING:
    from otgnet_jax.config import Config

Data = Annotated[
    str, Argument(help="A data folder, a file of the authors, DyGLib or TGB, or `demo`.")
]
Epochs = Annotated[int | None, Option(help="The most epochs for one task.")]
Patience = Annotated[int | None, Option(help="Stop after this many epochs without progress.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any setting; may be repeated.")
]
Device = Annotated[str | None, Option(help="cpu, gpu or tpu. Fails rather than fall back.")]
Plugins = Annotated[
    list[Path] | None, Option("--plugin", help="A Python file that registers methods of your own.")
]


@dataclass(frozen=True)
class Protocol:
    """The options that decide the split and the periods."""

    preset: Annotated[str | None, Option(help="The paper's settings: reddit, yelp or taobao.")] = (
        None
    )
    config_file: Annotated[Path | None, Option("--config", help="A TOML file of settings.")] = None
    split_seed: Annotated[int | None, Option(help="Seed of the 80/10/10 split.  [default: 0]")] = (
        None
    )
    classes_per_task: Annotated[
        int | None, Option(help="Task size, where the data names no tasks.  [default: all]")
    ] = None
    periods: Annotated[
        str | None,
        Option(help="Cut by day, week, month, quarter, year or class, or at TIME,TIME,..."),
    ] = None

    def config(self, **flags: Any) -> "Config":
        """Flags override `--set`, which overrides the file, which overrides the preset."""
        from otgnet_jax.config import Config

        flags = vars(self) | flags
        preset, file = flags.pop("preset"), flags.pop("config_file")
        settings = dict(map(parse_setting, flags.pop("settings", None) or []))
        return Config.create(preset, file, **settings | given(flags))


@dataclass(frozen=True)
class Training(Protocol):
    """The options of every command that trains from the start."""

    epochs: Epochs = None
    patience: Patience = None
    tasks: Annotated[int | None, Option(help="Stop after this many tasks.")] = None
    settings: Settings = None


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Lets a command take dataclasses, whose fields Typer sees as options of their own."""
    own = signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)
    }
    spread = [
        option.replace(kind=Parameter.KEYWORD_ONLY)
        for name, each in own.items()
        for option in (signature(groups[name]).parameters.values() if name in groups else [each])
    ]

    def call(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    update_wrapper(call, command, ("__name__", "__doc__"))
    call.__annotations__ = {option.name: option.annotation for option in spread}
    call.__signature__ = Signature(spread)  # type: ignore[attr-defined]
    return call


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def parse_setting(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise InputError(f"--set takes NAME=VALUE, not {text!r}")
    try:
        return name.replace("-", "_"), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return name.replace("-", "_"), value  # text needs no quotes


def prepare(device: str | None, plugins: list[Path] | None) -> None:
    """Selects the device, turns the compilation cache on and runs the plug-ins."""
    import runpy

    from otgnet_jax.engine.cache import use_compilation_cache
    from otgnet_jax.engine.traces import keep_traces
    from otgnet_jax.runs.machine import select_device

    select_device(device)
    cache = use_compilation_cache()
    if not plugins and exits.is_own_process():
        exits.hurry()
        if cache:
            keep_traces(cache)
    for plugin in plugins or []:
        if not plugin.is_file():
            raise InputError(f"{plugin}: no such file")
        runpy.run_path(str(plugin))
