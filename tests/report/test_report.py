import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otgnet_jax as otg
from otgnet_jax.report import render
from otgnet_jax.runs.scoring import summarise
from tests.plus.shop import checked, learn, shop

ODD = '<b>&"'
TRIAD_COLUMNS = ["class", "kind", "s", "p", "q", "score", "coverage_gain"]


def make(classes=6, tasks=3, epochs=4):
    rng = np.random.default_rng(0)
    names = [ODD, "é<script>", *(f"class {index}" for index in range(2, classes))]
    summary = summarise([rng.uniform(0, 100, task + 1).tolist() for task in range(tasks)])
    timing = {"train_epoch": 0.5, "validate_epoch": 0.25, "select": 0.1, "epochs": epochs}
    result = {
        "method": ODD,
        "seed": 0,
        "config": {"periods": ODD},
        "versions": {"jax": "0"},
        "device": "cpu",
        "data_hash": "abc",
        "class_incremental": summary._asdict(),
        "task_incremental": summary._asdict(),
        "classes": names,
        "class_task": (np.arange(classes) * tasks // classes).tolist(),
        "confusion": (
            rng.poisson(0.1, (classes, classes)) + 9 * np.eye(classes, dtype=int)
        ).tolist(),
        "seconds": {
            "total": 20,
            "compile": 5,
            "tasks": [timing | {"total": 4, "compile": 0}] * tasks,
        },
    }
    curves = [
        {"task": task, "epoch": epoch, "loss": 1 / (epoch + 1), "club": 0.0, ODD: epoch}
        for task in range(tasks)
        for epoch in range(epochs)
    ]
    rows = [(name, "open", ODD, "007", "NA", 0.5, 1.0) for name in names for _ in range(20)]
    return result, curves, pd.DataFrame(rows, columns=TRIAD_COLUMNS)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), []
        self.feed(html)
        assert not re.search(r"\b(nan|inf|None)\b", html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text.append(data)

    def after(self, text, count):
        at = self.text.index(text) + 1
        return self.text[at : at + count]


def test_names_stay_text_and_nothing_is_fetched():
    html = render(*make())
    page = Page(html)
    assert html.isascii()
    assert ODD not in html
    assert {ODD, "é<script>", "007"} <= set(page.text)
    assert "script" not in page.tags
    assert not page.attributes & {"src", "href"}
    assert "url(" not in html


def test_shows_the_figures_of_the_result():
    result, curves, triads = make(classes=3)
    result["confusion"] = [[8, 2, 0], [0, 5, 0], [0, 3, 1]]
    result["class_incremental"] = summarise([[80.0], [90.0, 70.0], [60.0, 50.0, 100.0]])._asdict()
    page = Page(render(result, curves, triads))
    assert page.text[page.text.index("Class-incremental AP") - 1] == "70.0"
    assert page.text[page.text.index("Class-incremental AF") - 1] == "25.0"
    cells = [text for text in page.text if re.fullmatch(r"[\d.]+%", text)]
    assert cells[:6] == ["80.0%", "90.0%", "70.0%", "60.0%", "50.0%", "100.0%"]
    assert page.after("Precision", 5) == ["class 2", "4", "25.0", "4.6 to 69.9", "100.0"]
    assert page.after("Nodes", 6) == ["class 2", "é<script>", "3", ODD, "é<script>", "2"]
    assert {"training 6.0 s", "the rest 8.7 s"} <= set(page.text)
    assert "Bottleneck: class information (CLUB)" in page.text


@pytest.mark.parametrize("matrix", [[[50.0]], [[None]], [[None], [None, 40.0]]])
def test_one_task_null_cells_and_nothing_recorded(matrix):
    result, _, triads = make(classes=2, tasks=len(matrix), epochs=0)
    result["class_incremental"] = result["task_incremental"] = summarise(matrix)._asdict()
    result["confusion"] = [[0, 0], [0, 0]]
    page = Page(render(result, [], triads[:0]))
    assert not {"Classes", "Training", "Stored triads"} & set(page.text)
    assert page.text[page.text.index("Class-incremental AF") - 1] == "–"


def test_cells_come_with_their_counts_and_intervals():
    result, curves, triads = make(tasks=2)
    summary = summarise([[80.0], [90.0, 50.0]], [[10], [1000, 2]])._asdict()
    result["class_incremental"] = result["task_incremental"] = summary
    page = Page(render(result, curves, triads))
    assert page.after("1,000", 2) == ["90.0", "88.0 to 91.7"] and "9.5 to 90.5" in page.text
    assert page.after("Class-incremental AP", 1) == ["95% interval: 49.7 to 90.3"]


def test_a_result_of_the_first_release_is_reported():
    result = json.loads(
        (Path(__file__).parents[1] / "runs/fixtures/format-1/result.json").read_text()
    )
    page = Page(render(result, [], make()[2][:0]))
    assert f"{result['class_incremental']['ap']:.1f}" in page.text


def test_own_data_leads_with_the_latest_nodes(tmp_path):
    """February has no label and is harder than January, which the held-out labels cannot show."""
    january, (log, items) = shop(size=600), shop(size=600, telling=0.3, loyal=0.4, month="2026-02")
    items["text"] += " " + ODD
    first = learn(tmp_path / "january", *january, np.arange(600) % 2 == 0)
    otg.build(
        log,
        items.assign(label="").reset_index(),
        tmp_path / "february",
        previous=tmp_path / "january",
    )
    result = otg.update(first, tmp_path / "february", out=tmp_path / "run")
    right = 100 * checked(result, pd.concat([january[1], items])).right[items.index].mean()
    latest, html = result.latest, (tmp_path / "run/report.html").read_text()
    assert abs(latest["accuracy"] - right) < abs(result.class_incremental.ap - right) / 2
    assert latest["baseline"] < latest["accuracy"] and latest["unlabelled"] == 600
    page = Page(html)
    assert ODD not in html and set(items.text) & set(page.text)
    assert "february, by otgnet-plus" in page.text and "2026-01-01 to 2026-02-27" in html
    assert f"{latest['accuracy']:.1f}%" in page.text and "Training" not in page.text
    assert f"<td>0%</td><td>100</td><td>{latest['accuracy']:.1f}</td>" in html


def test_curves_may_have_gaps():
    result, _, triads = make()
    curves = [{"task": 0, "loss": float("nan")}, {"task": 1, "loss": 1, "late": 2, "never": None}]
    page = Page(render(result, curves, triads))
    assert {"Training loss", "late", "No values."} <= set(page.text)


@pytest.mark.parametrize(("classes", "tasks", "most"), [(90, 3, 250_000), (1000, 200, 600_000)])
def test_stays_small(classes, tasks, most):
    html = render(*make(classes, tasks, epochs=100))
    assert len(html) < most
    assert f"class {classes - 1}" in Page(html).text
