"""The choices of a build, which a later one inherits and may not change."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from otgnet_jax.data.build.features import FeatureLayout
from otgnet_jax.data.folder import RECIPE_FILE
from otgnet_jax.errors import InputError
from otgnet_jax.tables.dates import DAY, SECOND

LINKS = 3
_UNITS = {"s": SECOND, "min": 60 * SECOND, "h": 3600 * SECOND, "d": DAY, "w": 7 * DAY}


@dataclass(frozen=True)
class BuildSettings:
    """What must stay the same from month to month."""

    links: int
    window: int | float | None  # in the unit of the times; nanoseconds for dates
    dated: bool
    layout: FeatureLayout


def read_settings(folder: Path, recipe: dict[str, Any]) -> BuildSettings:
    try:
        layout = recipe.get("layout") or {"text": recipe["features"], "text_width": recipe["width"]}
        return BuildSettings(
            recipe["links"], recipe["window"], recipe["dated"], FeatureLayout(**layout)
        )
    except (KeyError, TypeError):
        raise InputError(
            f"{folder}: --previous needs a folder from `otgnet build`, with its {RECIPE_FILE}."
        ) from None


def choose_settings(
    dated: bool,
    past: BuildSettings | None,
    links: int | None,
    window: str | float | None,
    layout: FeatureLayout,
) -> BuildSettings:
    if past is None:
        return BuildSettings(links or LINKS, _window(window, dated), dated, layout)
    for option, now, then in (
        ("--links", links, past.links),
        ("--window", _window(window, past.dated), past.window),
    ):
        if now not in (None, then):
            raise InputError(f"{option} differs from the previous build's. Leave it out.")
    return replace(past, layout=layout)


def _window(window: str | float | None, dated: bool) -> int | float | None:
    if window is None:
        return None
    typed = re.fullmatch(r"(\d+(?:\.\d*)?(?:e[+-]?\d\d?)?) *([a-z]*)", str(window).strip().lower())
    if typed is None or typed[2] not in (_UNITS if dated else [""]):
        form = (
            f"dates, so give a length with a unit ({', '.join(_UNITS)}), such as 30d"
            if dated
            else "plain numbers, so give a number in their unit, such as 2592000"
        )
        raise InputError(f"--window {window}: the times are {form}.")
    length = (int(typed[1]) if typed[1].isdigit() else float(typed[1])) * _UNITS.get(typed[2], 1)
    return int(length) if length == int(length) else length
