"""The report's sections for data that names no tasks: how far to trust the predictions."""

from typing import Any

import numpy as np
import pandas as pd

from otgnet_jax.data.graph import NO_LABEL
from otgnet_jax.report import charts, markup
from otgnet_jax.report.accuracy import interval_text
from otgnet_jax.report.charts import COLOURS, Line
from otgnet_jax.report.markup import figure, number

THRESHOLDS = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
BIN_NODES = 20  # at least, behind each point of a curve
EXAMPLES = 10
LONGEST_TITLE = 120


def headline(latest: dict[str, Any] | None, about: dict[str, str]) -> str:
    data = markup.paragraph(about["data"])
    if latest is None:
        return data + markup.paragraph("No label was held out, so the accuracy is unknown.")
    low, high = map(number, latest["interval"])
    cards = [
        markup.card(f"{number(latest['accuracy'])}%", "expected accuracy on the latest nodes"),
        markup.card(f"{low} to {high}", "its 95% interval"),
    ]
    if latest["baseline"] is not None:
        cards.append(markup.card(f"{number(latest['baseline'])}%", "from text and features alone"))
    older = f" {latest['older_checks']:,} of those are older nodes, as the latest have few labels."
    note = (
        f"The latest nodes include {latest['unlabelled']:,} without a label{about['latest']}. The "
        f"estimate is checked on {latest['checks']:,} labelled nodes, each classified without its "
        f"own label.{older if latest['older_checks'] else ''}"
    )
    return data + markup.row(cards) + markup.paragraph(note)


def confidence(nodes: pd.DataFrame) -> str:
    checks = nodes[nodes.checks].sort_values("confidence", ascending=False)
    if len(checks) < 2 * BIN_NODES:
        return ""
    sure, right = checks.confidence.to_numpy(), (checks.predicted == checks.label).to_numpy()
    bins = np.array_split(np.arange(len(sure))[::-1], min(len(sure) // BIN_NODES, 10))
    said, found = (100 * np.array([values[at].mean() for at in bins]) for values in (sure, right))
    ends = np.array([0, 100])
    calibration = [Line(ends, ends, COLOURS[-1]), Line(said, found, COLOURS[0])]
    asked = nodes.confidence[nodes.latest & (nodes.label == NO_LABEL)].to_numpy()
    asked = -np.sort(-asked) if len(asked) else sure

    def kept(thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The share kept, the headline's estimate for those nodes, and the checks behind it."""
        count, checked = (np.searchsorted(-own, -thresholds, "right") for own in (asked, sure))
        accuracy = charts.percent(np.append(0, asked.cumsum())[count], count)
        accuracy += charts.percent(np.append(0, (right - sure).cumsum())[checked], checked)
        return 100 * count / len(asked), accuracy.clip(0, 100), checked

    share, accuracy, checked = kept(asked)
    curve = [Line(share[checked >= BIN_NODES], accuracy[checked >= BIN_NODES], COLOURS[0])]
    rows = (
        (
            f"{threshold:.0%}",
            number(part, 0),
            number(own),
            interval_text([own], [count]),
            f"{count:,}",
        )
        for threshold, part, own, count in zip(THRESHOLDS, *kept(np.array(THRESHOLDS)), strict=True)
        if np.isfinite(own)
    )
    header = (
        "Confidence from",
        "Latest nodes kept, %",
        "Expected accuracy, %",
        "95% interval",
        "Checks",
    )
    return markup.row(
        [
            figure(
                "Accuracy against confidence",
                charts.line_chart(calibration, "confidence, %", (0, 100), 480, span=100),
                f"honest confidence follows the grey line; the mean gap is "
                f"{number(np.abs(said - found).mean())} points",
            ),
            figure(
                "Accuracy against the share kept",
                charts.line_chart(curve, "share of nodes kept, %", (0, 100), 480, span=100),
                "expected on the latest nodes; the most confident are kept first",
            ),
            figure("If you accept only confident predictions", markup.table(header, rows)),
        ]
    )


def examples(nodes: pd.DataFrame, classes: list[str]) -> str:
    asked = nodes[nodes.latest & (nodes.label == NO_LABEL)]
    labelled = nodes[(nodes.label != NO_LABEL) & (nodes.label < len(classes))]
    lists = {
        ("Latest predictions", "evenly spread from the surest to the least sure"): _spread(asked),
        ("Labels that the model disputes", "otgnet audit ranks all labels"): labelled[
            labelled.predicted != labelled.label
        ].nlargest(EXAMPLES, "confidence"),
    }
    if asked.unknown.notna().any():
        title = "Nodes that may belong to a new class", "otgnet suggest groups such nodes"
        lists[title] = asked[asked.unknown > 0.5].nlargest(EXAMPLES, "unknown")
    return "".join(
        markup.row([figure(title, _listing(rows, np.array(classes, object)), note)])
        for (title, note), rows in lists.items()
        if len(rows)
    )


def _spread(nodes: pd.DataFrame) -> pd.DataFrame:
    places = np.linspace(0, len(nodes) - 1, min(EXAMPLES, len(nodes))).astype(int)
    return nodes.sort_values("confidence", ascending=False).iloc[places]


def _listing(rows: pd.DataFrame, classes: np.ndarray) -> str:
    columns = {"Node": rows.node}
    if (rows.title != "").any():
        columns["Title"] = [markup.shortened(title, LONGEST_TITLE) for title in rows.title]
    if (rows.label != NO_LABEL).all():
        columns["Label"] = classes[rows.label]
    columns["Predicted"] = classes[rows.predicted]
    columns["Confidence"] = [f"{value:.0%}" for value in rows.confidence]
    return markup.table(list(columns), zip(*columns.values(), strict=True), words=True)
