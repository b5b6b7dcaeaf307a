"""What one build leaves in its folder for the next: settings, known items and recent touches."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from otgnet_jax.data.build.settings import Settings
from otgnet_jax.data.folder import RECIPE_FILE, read_recipe, write_recipe
from otgnet_jax.data.reading import read_table
from otgnet_jax.errors import InputError
from otgnet_jax.tables.columns import find, number_array, text_array
from otgnet_jax.tables.numbers import read_numbers

_TOUCHES, _ITEMS = "history.parquet", "known_items.parquet"


@dataclass(frozen=True, eq=False)
class History:
    settings: Settings | None
    build: str  # its id
    items: pa.Array  # every item so far
    labels: pa.Array  # and its latest label
    has_text: np.ndarray  # and whether its features have been written
    user: pa.Array
    item: pa.Array
    time: np.ndarray

    @classmethod
    def empty(cls) -> "History":
        nothing, time = text_array([]), np.zeros(0, np.int64)
        return cls(None, "", nothing, nothing, np.zeros(0, bool), nothing, nothing, time)

    @classmethod
    def read(cls, folder: Path) -> "History":
        recipe = read_recipe(folder)
        try:
            settings = Settings(**{name: recipe[name] for name in Settings.__annotations__})
            build = recipe["id"]
        except KeyError:
            raise InputError(
                f"{folder}: --previous needs a folder from `otgnet build`, with its {RECIPE_FILE}."
            ) from None
        items = read_table(folder / _ITEMS, ("item", "label", "has_text"))
        touches = read_table(folder / _TOUCHES, ("user", "item", "time"))
        return cls(
            settings,
            build,
            items.ids("item"),
            items.text("label"),
            read_numbers(items, "has_text") > 0,
            touches.ids("user"),
            touches.ids("item"),
            read_numbers(touches, "time"),
        )

    def last_touch(self, users: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Which of `users` are known, and the time of each known one's last touch."""
        last = self.time.copy()
        np.maximum.at(last, find(self.user, self.user), self.time)
        row = find(users, self.user)
        return row >= 0, last[row[row >= 0]]

    def write(self, folder: Path, parent: str | None, parent_name: str | None) -> None:
        chain = {"id": self.build, "parent": parent, "parent_name": parent_name}
        write_recipe(folder, **chain, **vars(self.settings))
        touches = {"user": self.user, "item": self.item, "time": number_array(self.time)}
        parquet.write_table(pa.table(touches), folder / _TOUCHES)
        has_text = number_array(self.has_text.astype(np.int8))
        items = {"item": self.items, "label": self.labels, "has_text": has_text}
        parquet.write_table(pa.table(items), folder / _ITEMS)
