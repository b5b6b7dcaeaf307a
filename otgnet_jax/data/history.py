"""What one build leaves in its folder for the next: settings, known items and recent touches."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from otgnet_jax.data.build_settings import Settings
from otgnet_jax.data.columns import number_array, text_array
from otgnet_jax.data.folder import RECIPE_FILE, read_recipe, write_recipe
from otgnet_jax.data.numbers import read_numbers
from otgnet_jax.data.reading import read_table
from otgnet_jax.errors import InputError

_TOUCHES, _ITEMS = "history.parquet", "known_items.parquet"


@dataclass(frozen=True, eq=False)
class History:
    settings: Settings | None
    items: pa.Array  # every item so far
    labels: pa.Array  # and its latest label
    user: pa.Array
    item: pa.Array
    time: np.ndarray

    @classmethod
    def empty(cls) -> "History":
        nothing = text_array([])
        return cls(None, nothing, nothing, nothing, nothing, np.zeros(0, np.int64))

    @classmethod
    def read(cls, folder: Path) -> "History":
        recipe = read_recipe(folder)
        try:
            settings = Settings(**{name: recipe[name] for name in Settings.__annotations__})
        except KeyError:
            raise InputError(
                f"{folder}: --previous needs a folder from `otgnet build`, with its {RECIPE_FILE}."
            ) from None
        items = read_table(folder / _ITEMS, ("item", "label"))
        touches = read_table(folder / _TOUCHES, ("user", "item", "time"))
        return cls(
            settings,
            items.ids("item"),
            items.text("label"),
            touches.ids("user"),
            touches.ids("item"),
            read_numbers(touches, "time"),
        )

    def write(self, folder: Path, continues: bool) -> None:
        write_recipe(folder, continues=continues, **vars(self.settings))
        touches = {"user": self.user, "item": self.item, "time": number_array(self.time)}
        parquet.write_table(pa.table(touches), folder / _TOUCHES)
        parquet.write_table(pa.table({"item": self.items, "label": self.labels}), folder / _ITEMS)
