"""Arguments and options that several commands share."""

import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from otgnet_jax.errors import InputError

if TYPE_CHECKING:
    from otgnet_jax.config import Config

Data = Annotated[str, Argument(help="A data folder, NAME.csv in the authors' format, or `demo`.")]
Preset = Annotated[str | None, Option(help="The paper's settings: reddit, yelp or taobao.")]
ConfigFile = Annotated[Path | None, Option("--config", help="A TOML file of settings.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any setting; may be repeated.")
]
SplitSeed = Annotated[int | None, Option(help="Seed of the 80/10/10 split.  [default: 0]")]
ClassesPerTask = Annotated[
    int | None, Option(help="Task size, where the data names no tasks.  [default: 3]")
]
Periods = Annotated[
    str | None, Option(help="Cut the stream by `month`, by `class`, or at TIME,TIME,...")
]
Epochs = Annotated[int | None, Option(help="The most epochs for one task.")]
Patience = Annotated[int | None, Option(help="Stop after this many epochs without a better one.")]
Device = Annotated[str | None, Option(help="cpu, gpu or tpu. Fails rather than fall back.")]
Plugins = Annotated[
    list[Path] | None, Option("--plugin", help="A Python file that registers methods of your own.")
]


def make_config(
    preset: str | None, file: Path | None, settings: list[str] | None, **flags: Any
) -> "Config":
    """Flags override `--set`, which overrides the file, which overrides the preset."""
    from otgnet_jax.config import Config

    return Config.create(preset, file, **dict(map(parse_setting, settings or [])) | given(flags))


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
    """Selects the device and runs the plug-ins."""
    import runpy

    from otgnet_jax.runs.machine import select_device

    select_device(device)
    for plugin in plugins or []:
        if not plugin.is_file():
            raise InputError(f"{plugin}: no such file")
        runpy.run_path(str(plugin))
