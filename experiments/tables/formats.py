"""One table as Markdown, LaTeX and CSV. A name stays text in each."""

import re
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

from experiments.tables.rows import Spread
from otgnet_jax.data.writing import write_table
from otgnet_jax.tables.files import staged

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[*"},  # after \\, they would be options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "–": "--",
    "†": r"$^\dagger$",
}
Column = str | tuple[str, str]  # a name, or a group and a name


@dataclass(frozen=True)
class ResultTable:
    """Rows map column names to cells: text, a number, a `Spread`, or None."""

    name: str  # of its files
    title: str  # a leading "Table 2: " is left out in LaTeX, which numbers its tables itself
    caption: str
    rows: Sequence[Mapping[Column, Any]]
    bold: Set[tuple[int, Column]] = frozenset()  # row and column
    digits: Mapping[Any, int] = field(default_factory=dict)  # per column; 2 if left out
    records: Sequence[Mapping[Column, Any]] = ()  # for the CSV file, in place of `rows`

    @property
    def columns(self) -> list[Column]:
        return _columns(self.rows)

    def markdown(self) -> str:
        header = [escape_markdown(" ".join(_parts(column))) for column in self.columns]
        body = self._text(escape_markdown, "**{}**".format)
        rule = ["--:" if numeric else "---" for numeric in self._numeric()]
        lines = "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *body))
        return f"### {escape_markdown(self.title)}\n\n{escape_markdown(self.caption)}\n\n{lines}\n"

    def latex(self) -> str:
        """Needs the packages booktabs and graphicx."""
        groups, names = zip(*(map(_escape_latex, _parts(c)) for c in self.columns), strict=True)
        text = [names, *self._text(_escape_latex, r"\textbf{{{}}}".format)]
        header, *body = (" & ".join(cells) + r" \\" for cells in text)
        alignment = "".join("r" if numeric else "l" for numeric in self._numeric())
        title = re.sub(r"^Table \d+: ", "", self.title)
        lines = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_escape_latex(f'{title}. {self.caption}')}}}",
            rf"\label{{tab:{self.name}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            *(r"\toprule", *_group_lines(groups), header, r"\midrule", *body, r"\bottomrule"),
            *(r"\end{tabular}}", r"\end{table}"),
        ]
        return "\n".join(lines) + "\n"

    def write(self, folder: Path) -> None:
        write_text(folder / f"{self.name}.md", self.markdown())
        write_text(folder / f"{self.name}.tex", self.latex())
        columns: dict[str, list[Any]] = {}
        records = self.records or self.rows
        for column in _columns(records):
            cells = [row.get(column) for row in records]
            key = re.sub(r"\W+", "_", " ".join(_parts(column)).strip().lower())
            if any(isinstance(cell, Spread) for cell in cells):
                columns[key] = [cell and cell.mean for cell in cells]
                columns[f"{key}_std"] = [cell and cell.deviation for cell in cells]
            else:
                columns[key] = cells
        write_table(folder / f"{self.name}.csv", columns, overwrite=True)

    def _numeric(self) -> list[bool]:
        return [not any(isinstance(row.get(c), str) for row in self.rows) for c in self.columns]

    def _text(self, escape: Callable[[str], str], embolden: Callable[..., str]) -> list[list[str]]:
        def cell(index: int, column: Column) -> str:
            text = escape(show(self.rows[index].get(column), self.digits.get(column, 2)))
            return embolden(text) if (index, column) in self.bold else text

        columns = self.columns
        return [[cell(index, column) for column in columns] for index in range(len(self.rows))]


def _parts(column: Column) -> tuple[str, str]:
    return ("", column) if isinstance(column, str) else column


def _columns(rows: Sequence[Mapping[Column, Any]]) -> list[Column]:
    """In order of appearance, with each group's columns side by side."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    groups = [_parts(column)[0] for column in columns]
    return sorted(columns, key=lambda column: groups.index(_parts(column)[0]))


def _group_lines(groups: Sequence[str]) -> list[str]:
    cells, rules = [], []
    for group, members in groupby(enumerate(groups, 1), key=lambda member: member[1]):
        at = [number for number, _ in members]
        cells.append(rf"\multicolumn{{{len(at)}}}{{c}}{{{group}}}")
        rules += [rf"\cmidrule(lr){{{at[0]}-{at[-1]}}}"] if group else []
    return [" & ".join(cells) + r" \\", " ".join(rules)] if rules else []


def show(cell: Any, digits: int = 2) -> str:
    if isinstance(cell, Spread):
        return " ± ".join(show(part, digits) for part in cell if part is not None)
    if isinstance(cell, float):
        return f"{cell:.{digits}f}"
    return "–" if cell is None else str(cell)


def escape_markdown(text: str) -> str:
    """An underscore inside a word has no meaning, and is left readable."""
    special = r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", " ".join(text.split()))


def write_text(path: Path, text: str) -> None:
    with staged(path, overwrite=True) as draft:
        draft.write_text(text, "utf-8")


def _escape_latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))
