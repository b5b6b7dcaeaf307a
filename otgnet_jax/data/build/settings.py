"""The choices of a build, which a later one inherits and may not change."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from otgnet_jax.data.build.delivery import Items
from otgnet_jax.data.build.text import Encoder, hashed_width, make_encoder
from otgnet_jax.data.folder import RECIPE_FILE
from otgnet_jax.data.ledger import Ledger
from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import find
from otgnet_jax.tables.dates import DAY, SECOND

LINKS = 3
_UNITS = {"s": SECOND, "min": 60 * SECOND, "h": 3600 * SECOND, "d": DAY, "w": 7 * DAY}


@dataclass(frozen=True)
class Settings:
    """What must stay the same from month to month."""

    links: int
    window: int | float | None  # in the unit of the times; nanoseconds for dates
    dated: bool
    features: str | None
    width: int

    @property
    def stored_width(self) -> int:
        return self.width - hashed_width(self.features)


def read_settings(folder: Path, recipe: dict[str, Any]) -> Settings:
    if not recipe.keys() >= {"id", "links", "window", "dated", "features", "width"}:
        raise InputError(
            f"{folder}: --previous needs a folder from `otgnet build`, with its {RECIPE_FILE}."
        )
    return Settings(**{name: recipe[name] for name in Settings.__annotations__ if name in recipe})


def choose_encoder(
    given: Items, known: Ledger, past: Settings | None, glove: str | Path | None, width: int | None
) -> Encoder | None:
    wanted = glove or width or (past and past.features)
    if given.texts is None and wanted and (find(given.nodes.ids, known.ids) < 0).any():
        raise InputError(
            f"{given.table.source}: there is no column named text to make features from."
        )
    if past is None:
        return None if given.texts is None else make_encoder(glove, width)
    if not wanted:
        return None
    encoder = make_encoder(glove, past.width if glove is None and width is None else width)
    if encoder.recipe != past.features:
        raise InputError(
            f"The previous build's features are {past.features or 'absent'}, but these would be "
            f"{encoder.recipe}. Give the same --glove or --text-width as then."
        )
    return encoder


def choose_settings(
    dated: bool,
    past: Settings | None,
    links: int | None,
    window: str | float | None,
    encoder: Encoder | None,
) -> Settings:
    if past is None:
        recipe, width = (encoder.recipe, encoder.width) if encoder else (None, 0)
        return Settings(links or LINKS, _window(window, dated), dated, recipe, width)
    for option, now, then in (
        ("--links", links, past.links),
        ("--window", _window(window, past.dated), past.window),
    ):
        if now not in (None, then):
            raise InputError(f"{option} differs from the previous build's. Leave it out.")
    return past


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
