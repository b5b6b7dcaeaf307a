import shutil
import subprocess

import pandas as pd
import pytest
from scipy import stats

from experiments.tables import claims, paper
from experiments.tables.accuracy import score_table
from experiments.tables.rows import MethodRow


def row(method, aps, data="graph", af=5.0, **more):
    def result(ap):
        summary = {"ap": ap, "af": af}
        seconds = {"total": 10.0, "compile": 4.0}
        return {"class_incremental": summary, "task_incremental": summary, "seconds": seconds}

    return MethodRow(
        data, method, {seed: result(ap) for seed, ap in enumerate(aps) if ap is not None}, **more
    )


def test_the_best_is_bold_per_graph_but_never_the_upper_bound():
    rows = [
        row("ridge", [50.0, 52.0], af=1.0),
        row("joint", [90.0], af=0.0),
        row("otgnet", [60.0, 64.0]),
        row("ridge", [10.0], "second", af=None),
        MethodRow("second", "otgnet", {}, failed=2),
    ]
    table = score_table("extra", "Extra", rows, "class_incremental")
    assert table.markdown().splitlines()[-5:] == [
        "| Method | graph AP | graph AF | graph Seeds | second AP | second AF | second Seeds |",
        "| --- | --: | --: | --- | --: | --: | --- |",
        "| Ridge | 51.00 ± 1.41 | **1.00 ± 0.00** | 2 | **10.00** | – | 1 |",
        "| Joint | 90.00 | 0.00 | 1 | – | – | – |",
        "| OTGNet | **62.00 ± 2.83** | 5.00 ± 0.00 | 2 | – | – | 0 (2 failed) |",
    ]
    assert r"\textbf{62.00 $\pm$ 2.83}" in table.latex()


def test_published_figures_stand_beside_the_task_incremental_score():
    rows = [row("tgn-bic", [1.0], preset="yelp"), row("mine", [2.0], preset="yelp")]
    table, column = score_table("table2", "", rows, "task_incremental"), ("Yelp, published", "AP")
    assert [(cells["Method"], cells.get(column)) for cells in table.rows] == [
        ("TGN+BiC", (73.98, 2.07)),
        ("mine", None),
    ]
    assert column not in score_table("table2", "", rows, "class_incremental").columns


def test_latex_has_a_label_and_no_number_and_compiles(tmp_path):
    rows = [
        row(method, [1.0, 2.0], data, preset="yelp", over_budget=True, changes={"a_b": 1})
        for method in ("otgnet", "otgnet-no-ib", "[a]_&%#$^~\\{")
        for data in ("lean_zulip", "R&D")
    ]
    table = score_table("table3", paper.TABLES["table3"][0], rows, "task_incremental")
    assert r"\caption{Messages between classes. " in table.latex()
    assert r"\label{tab:table3}" in table.latex()
    assert r"\multicolumn{2}{c}{lean\_zulip}" in table.latex()
    if not shutil.which("pdflatex"):
        pytest.skip("LaTeX is not installed")
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    body = table.latex() + claims.claim_table(rows).latex()
    (tmp_path / "paper.tex").write_text(start + body + r"\end{document}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-1000:]


@pytest.mark.parametrize("preset", ["reddit", "yelp", "taobao"])
def test_every_row_of_the_paper_has_a_published_figure(preset):
    tables = paper.layout(list(paper.published(preset)))
    sizes = {name: len(rows) for name, rows in tables.items()}
    assert sizes == {"table2": 16, "table3": 4, "table4": 4, "table5": 2}


def test_names_stay_text(tmp_path):
    name = "=a|b_c&%<i>"
    table = score_table("table", "", [row(name, [1.0])], "class_incremental")
    table.write(tmp_path)
    assert r"| =a\|b_c\&%\<i\> |" in (tmp_path / "table.md").read_text("utf-8")
    assert r"=a\textbar{}b\_c\&\%\textless{}i\textgreater{}" in table.latex()
    assert pd.read_csv(tmp_path / "table.csv").method[0] == f"'{name}"


def test_the_interval_is_that_of_a_paired_t_test():
    expected = stats.ttest_rel([51, 63, 77], [50, 60, 70]).confidence_interval()
    assert claims.interval([1, 3, 7]) == pytest.approx(tuple(expected))


def test_claims_are_paired_by_seed():
    rows = [
        row("otgnet", [50.0, 60.0, 70.0]),
        row("otgnet-no-ib", [49.0, 58.9, 69.1]),
        row("otgnet-random", [55.0, 65.1, 74.9]),
        row("otgnet-no-diversity", [45.0, 62.0, 69.0]),
        row("otgnet-no-pattern", [None, None, 68.0]),
        row("tgn", [10.0, 20.0, 31.0]),
        row("tgat", [60.0, 70.0, 81.0]),
        row("trend", [99.0, 99.0, 99.0], "second"),
    ]
    found = claims.claim_table(rows).records[::2]
    assert [(cells["Against"], cells["Verdict"]) for cells in found] == [
        ("TGAT (the best of 2)", "fails: OTGNet is ahead of 1 and behind 1"),
        ("OTGNet-w.o.-IB", "holds"),
        ("OTGNet-random", "fails"),
        ("OTGNet-w.o.-diversity", "not settled"),
        ("OTGNet-w.o.-pattern", "needs more seeds"),
    ]
    assert found[-1]["Per seed"] == "+2.00"
