"""The paper's claims, as differences in AP between runs with the same seed."""

import math
from collections.abc import Sequence
from typing import Any

from scipy.special import stdtrit

from experiments.tables.accuracy import changes_note
from experiments.tables.formats import ResultTable
from experiments.tables.paper import CLAIMS, OTGNET, printed
from experiments.tables.rows import SCORE_NAMES, MethodRow, head_name, spread

LEVEL = 0.95


def claim_table(rows: Sequence[MethodRow]) -> ResultTable:
    body: list[dict[Any, Any]] = [
        {"Data": ours.data, "Claim": claim, "Score": name, **compared}
        for ours in rows
        if ours.method == OTGNET
        for claim, methods in CLAIMS.items()
        for score, name in SCORE_NAMES.items()
        if score == "task_incremental" or not ours.per_task_heads  # whose logits never compete
        if (compared := _compare(ours, rows, methods, score))
    ]
    head = head_name(rows[0].per_task_heads)
    covers = "seeds and splits" if rows[0].new_splits else "seeds only: all runs share one split"
    caption = (
        f"OTGNet's AP minus the other method's, paired by seed, with {head}: mean ± standard "
        f"deviation. A claim holds if the {LEVEL:.0%} t-interval of the mean lies above zero, and "
        f"fails if it lies below. The interval covers {covers}. {changes_note(rows)}"
    )
    shown = [{name: cell for name, cell in row.items() if name != "Per seed"} for row in body]
    return ResultTable("claims", "The paper's claims", caption, shown, records=body)


def interval(differences: Sequence[float]) -> tuple[float, float] | None:
    summary, count = spread(differences), len(differences)
    if summary is None or summary.deviation is None:
        return None
    margin = stdtrit(count - 1, (1 + LEVEL) / 2) * summary.deviation / math.sqrt(count)
    return summary.mean - margin, summary.mean + margin


def verdict(differences: Sequence[float]) -> str:
    if (bounds := interval(differences)) is None:
        return "needs more seeds"
    return "holds" if bounds[0] > 0 else "fails" if bounds[1] < 0 else "not settled"


def _compare(
    ours: MethodRow, rows: Sequence[MethodRow], methods: Sequence[str], score: str
) -> dict[str, Any]:
    """Against the strongest of `methods`. To hold, the claim must hold against each of them."""
    own = ours.by_seed(score)
    paired = {
        printed(row.method): [
            own[seed] - ap for seed, ap in row.by_seed(score).items() if seed in own
        ]
        for row in rows
        if row.data == ours.data and row.method in methods
    }
    if not (paired := {method: found for method, found in paired.items() if found}):
        return {}
    strongest = min(paired, key=lambda method: sum(paired[method]) / len(paired[method]))
    differences, verdicts = paired[strongest], [verdict(found) for found in paired.values()]
    bounds = interval(differences)
    overall = min(verdicts, key=("fails", "needs more seeds", "not settled", "holds").index)
    if len(methods) > 1:
        strongest += f" (the best of {len(paired)})"
        overall += (
            f": OTGNet is ahead of {verdicts.count('holds')} and behind {verdicts.count('fails')}"
        )
    return {
        "Against": strongest,
        "Difference": spread(differences),
        "Seeds": len(differences),
        "Per seed": " ".join(f"{difference:+.2f}" for difference in differences),
        "Interval": bounds and "{:+.2f} to {:+.2f}".format(*bounds),
        "Verdict": overall,
    }
