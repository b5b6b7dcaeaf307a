"""Writing CSV that reads back exactly and that a spreadsheet cannot run.

Text that starts like a formula gets an apostrophe in front. So does such text behind apostrophes
of its own, which makes the rule reversible: the reader takes exactly one off.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from otgnet_jax.tables.columns import as_text, literal, text_array, to_arrow
from otgnet_jax.tables.files import staged

_FORMULA_START = r"[=+\-@\t\r]"
_NUMBER = r"^[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_BLOCK_ROWS = 1 << 18


def write_table(path: str | Path, columns: Mapping[str, Any], *, overwrite: bool = False) -> None:
    """Writes equally long columns as UTF-8 CSV, whole or not at all. None and NaN are empty."""
    arrays = [_escaped(to_arrow(values)) for values in columns.values()]
    if len({len(array) for array in arrays}) != 1:
        raise ValueError("The columns differ in length.")
    with staged(Path(path), overwrite) as draft, draft.open("wb") as file:
        file.write(_lines([_escaped(text_array([name])) for name in columns]))
        for start in range(0, len(arrays[0]), _BLOCK_ROWS):
            file.write(_lines([array.slice(start, _BLOCK_ROWS) for array in arrays]))


def unguard(text: pa.Array) -> pa.Array:
    if not pc.any(pc.starts_with(text, "'")).as_py():
        return text
    return pc.replace_substring_regex(text, f"^'('*{_FORMULA_START})", r"\1")


def _escaped(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_temporal(kind):
        return column
    if pa.types.is_dictionary(kind):
        return pa.DictionaryArray.from_arrays(column.indices, _escaped(column.dictionary))
    text = as_text(column)
    guarded = pc.replace_substring_regex(text, f"^('*{_FORMULA_START})", r"'\1")
    text = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, guarded)
    quote = literal('"')
    doubled = pc.replace_substring(text, '"', '""')
    quoted = pc.binary_join_element_wise(quote, doubled, quote, literal(""))
    # A spreadsheet may also split at semicolons and tabs.
    return pc.if_else(pc.match_substring_regex(text, r'[",;\t\r\n]'), quoted, text)


def _lines(columns: list[pa.Array]) -> pa.Buffer:
    rows = pc.binary_join_element_wise(*map(as_text, columns), literal(","))
    lines = pa.concat_arrays([rows, text_array([""])])
    together = pa.LargeListArray.from_arrays([0, len(lines)], lines)
    return pc.binary_join(together, literal("\n"))[0].as_buffer()
