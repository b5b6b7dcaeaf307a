"""The tables of scores and of times."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from experiments.tables import paper
from experiments.tables.formats import Column, ResultTable
from experiments.tables.rows import SCORE_NAMES, MethodRow, head_name, spread
from experiments.tables.runs import working_seconds

BEST = {"ap": max, "af": min}
OVER_BUDGET = "†"
_SCORES = {
    "class_incremental": "choosing among all classes so far",
    "task_incremental": "with each node's task given",
}


def score_table(name: str, title: str, rows: Sequence[MethodRow], score: str) -> ResultTable:
    """In the paper's shape: a row for each method, and AP and AF under each graph."""
    uneven = len({row.seeds() for row in rows}) > 1 or any(row.failed for row in rows)
    marked = {_key(row) for row in rows if row.over_budget}
    body: dict[tuple, dict[Column, Any]] = defaultdict(dict)
    for row in rows:
        cells = body[_key(row)]
        cells["Method"] = paper.printed(row.method) + OVER_BUDGET * (_key(row) in marked)
        cells.update(row.variant.items())
        cells.update({(row.data, part.upper()): row.score(score, part) for part in BEST})
        if uneven:
            cells[row.data, "Seeds"] = row.seeds()
        if score == "task_incremental" and row.preset:
            for part, figure in paper.published(row.preset).get(row.method, {}).items():
                cells[f"{row.preset.capitalize()}, published", part.upper()] = figure
    bold = set()
    for data in {row.data for row in rows}:
        for part, choose in BEST.items():
            column = data, part.upper()
            means = {  # those that print alike are equal
                index: round(cells[column].mean, 2)
                for index, ((method, *_), cells) in enumerate(body.items())
                if cells.get(column) and method != paper.UPPER_BOUND
            }
            bold |= {(at, column) for at, mean in means.items() if mean == choose(means.values())}
    caption = _caption(rows, score, None if uneven else len(rows[0].results))
    return ResultTable(name, title, caption, list(body.values()), bold, records=_records(rows))


def changes_note(rows: Sequence[MethodRow]) -> str:
    """Each setting that is not the preset's, with its methods and graphs unless it is for all."""
    users: dict[str, list[MethodRow]] = defaultdict(list)
    for row in rows:
        for name, value in row.changes.items():
            if name not in row.variant:
                users[f"{name} = {value}"].append(row)

    def whose(some: Sequence[MethodRow]) -> str:
        ours = [row for row in rows if not row.outside]
        methods, data = (
            "" if names == {*map(name, ours)} else ", ".join(sorted(names))
            for name in (lambda row: paper.printed(row.method), lambda row: row.data)
            for names in [set(map(name, some))]
        )
        return (methods and f" for {methods}") + (data and f" on {data}")

    presets = list(dict.fromkeys(row.preset.capitalize() for row in rows if row.preset))
    basis = f"the paper's for {' and '.join(presets)}" if presets else "the defaults"
    listed = "; ".join(setting + whose(some) for setting, some in users.items())
    return f"Settings are {basis}" + (f", except: {listed}." if listed else ".")


def _key(row: MethodRow) -> tuple[str, ...]:
    return row.method, *row.variant.values()


def _caption(rows: Sequence[MethodRow], score: str, seeds: int | None) -> str:
    heads = " or ".join(sorted({head_name(row.per_task_heads) for row in rows}))
    over = "one seed" if seeds == 1 else f"mean ± standard deviation over {seeds or 'the'} seeds"
    splits = ", each with its own split" if any(row.new_splits for row in rows) else ""
    sentences = [
        f"{SCORE_NAMES[score].capitalize()} test accuracy (AP) and forgetting (AF) in percent, "
        f"{_SCORES[score]}, with {heads}: {over}{splits}. The best is in bold.",
        changes_note(rows),
    ]
    if any(row.over_budget for row in rows):
        sentences.append(f"{OVER_BUDGET} Keeps more of the earlier tasks than the replay budget.")
    if any(row.method == paper.UPPER_BOUND for row in rows):
        sentences.append("Joint sees all tasks at once, and does not compete.")
    if score == "task_incremental" and any(r.method in paper.published(r.preset) for r in rows):
        sentences.append(
            "The published figures, by Feng et al., are comparable only on the authors' data."
        )
    return " ".join(sentences)


def _records(rows: Sequence[MethodRow]) -> list[dict[Any, Any]]:
    """For the CSV file: one line for each graph and method, with both scores."""

    def cells(row: MethodRow) -> dict[str, Any]:
        theirs = paper.published(row.preset).get(row.method, {})
        seconds = spread(map(working_seconds, row.results.values()))
        scores = {
            f"{name} {part}": row.score(score, part)
            for score, name in SCORE_NAMES.items()
            for part in BEST
        }
        return dict(
            data=row.data,
            method=row.method,
            **row.variant,
            **scores,
            **{f"published {part}": theirs.get(part) for part in BEST if row.preset},
            seconds=seconds and seconds.mean,
            seeds=row.seeds(),
            over_budget=row.over_budget,
        )

    return [cells(row) for row in rows]


def time_table(rows: Sequence[MethodRow]) -> ResultTable:
    def cells(row: MethodRow) -> dict[Column, Any]:
        runs = [result["seconds"] for result in row.results.values()]

        def per_task(name: str) -> float:
            return statistics.fmean(task[name] for run in runs for task in run["tasks"])

        return {
            "Data": row.data,
            "Method": paper.printed(row.method),
            "Training epoch": per_task("train_epoch"),
            "Validation": per_task("validate_epoch"),
            "Selection": per_task("select"),
            "Epochs per task": per_task("epochs"),
            "Run": statistics.fmean(run["total"] - run["compile"] for run in runs),
            "Compilation": float(max(run["compile"] for run in runs)),
        }

    devices = sorted({result["device"] for row in rows for result in row.results.values()})
    caption = (
        f"Seconds on {', '.join(devices)}, without compilation: means over tasks and seeds. "
        "Compilation is the longest of any seed; it is shorter where code was already compiled."
    )
    digits = dict.fromkeys(("Training epoch", "Validation", "Selection"), 3)
    digits |= dict.fromkeys(("Epochs per task", "Run", "Compilation"), 1)
    body = [cells(row) for row in rows if row.results]
    return ResultTable("times", "Time per epoch", caption, body, digits=digits)
