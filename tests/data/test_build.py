import numpy as np
import pandas as pd
import pytest
from typer import Typer
from typer.testing import CliRunner

from otgnet_jax.cli import data_commands
from otgnet_jax.data.build import build
from otgnet_jax.data.load import load
from otgnet_jax.errors import InputError

ITEMS = {"item": ["a", "b", "c"], "label": ["x", "", "y"], "text": ["tea", "cake", "jam"]}
LOG = {"user": ["u", "u"], "item": ["a", "b"], "time": [1, 2]}


def log(*rows):
    return pd.DataFrame(rows, columns=["user", "item", "time"])


def test_users_and_items_are_kept_apart(tmp_path, events):
    items = {"item": [0, 1], "label": ["x", "y"]}
    build(log((0, 0, 1), (1, 1, 2), (1, 0, 3)), items, tmp_path)
    graph = load(tmp_path)
    assert events(graph) == [("0", "1", 3)]
    assert (graph.features.shape, graph.feature_recipe) == ((2, 0), None)


def test_every_item_is_kept(tmp_path, labels):
    summary = build(log(("u", "a", 1), ("u", "unlisted", 2)), ITEMS, tmp_path)
    graph = load(tmp_path)
    assert labels(graph) == {"unlisted": None, "a": "x", "b": None, "c": "y"}
    assert np.linalg.norm(graph.features, axis=1) == pytest.approx([0, 1, 1, 1])
    assert (summary.new_items, summary.unlisted_items) == (4, 1)
    assert graph.feature_recipe == "hashed text, version 1, width 512"


def test_a_window_over_dates(tmp_path):
    rows = log(("u", "a", "2024-01-01"), ("u", "b", "2024-01-03"), ("u", "c", "2024-01-06"))
    assert build(rows, ITEMS, tmp_path, window="2d").events == 1
    assert load(tmp_path).dated


def test_months_add_up_to_one_build(tmp_path, events):
    rng = np.random.default_rng(0)
    time = np.sort(rng.integers(90, size=400))
    rows = pd.DataFrame({"user": rng.integers(9, size=400), "time": time})
    rows["item"] = rng.integers(time // 3 + 2)
    items = pd.DataFrame({"item": range(32), "label": list("xy" * 16), "task": [3, 5] * 16})
    items["text"] = "word" + items["item"].astype(str)
    build(rows, items, tmp_path / "all", links=2, window=20, text_width=16)
    whole = load(tmp_path / "all")
    features = dict(zip(whole.node_ids, whole.features, strict=True))

    found, known, options = [], set(), {"links": 2, "window": 20, "text_width": 16}
    for month in (1, 2, 3):
        out = tmp_path / str(month)
        build(rows[time < 30 * month], items[: 10 * month + 2], out, **options)  # all rows so far
        graph = load(out, partial=True, known=known)
        assert not known & set(graph.node_ids[graph.listed])
        assert graph.feature_recipe == whole.feature_recipe
        for node in np.flatnonzero(graph.listed):
            assert np.array_equal(graph.features[node], features[graph.node_ids[node]])
        found, known, options = (
            found + events(graph),
            known | set(graph.node_ids),
            {"previous": out},
        )
    assert found == events(whole)
    assert known == set(whole.node_ids)
    with pytest.raises(InputError, match="holds only what is new"):
        load(out)


def test_only_changed_labels_are_listed_again(tmp_path, labels):
    build(LOG, ITEMS, tmp_path / "1")
    later = ITEMS | {"label": ["", "z", "y"]}
    summary = build(log(("u", "a", 1)), later, tmp_path / "2", previous=tmp_path / "1")
    assert labels(load(tmp_path / "2", partial=True)) == {"b": "z"}
    assert (summary.changed_labels, summary.skipped_rows, summary.events) == (1, 1, 0)
    build(log(), ITEMS, tmp_path / "3", previous=tmp_path / "2")
    assert labels(load(tmp_path / "3", partial=True)) == {}
    build(log(), {"item": ["a"], "label": ["y"]}, tmp_path / "4", previous=tmp_path / "3")
    assert labels(load(tmp_path / "4", partial=True)) == {"a": "y"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"links": 9}, "--links differs"),
        ({"items": ITEMS | {"label": ["", "", "Y"]}}, "row 2: .*the earlier 'y'"),
        ({"window": 9}, "--window differs"),
        ({"text_width": 8}, "width 512, but these would be .* width 8"),
        ({"items": {"item": ["new"], "label": ["x"]}}, "no column named text"),
        ({"events": log(("u", "a", "2024-01-01"))}, "whose times are numbers"),
        ({"previous": "nowhere"}, "needs a folder from `otgnet build`"),
    ],
)
def test_a_later_month_must_agree(tmp_path, change, message):
    build(LOG, ITEMS, tmp_path / "1")
    arguments = {"events": LOG, "items": ITEMS, "previous": tmp_path / "1"} | change
    with pytest.raises(InputError, match=message):
        build(out=tmp_path / "2", **arguments)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"items": ITEMS | {"item": ["a", "b", "a"]}}, "row 2: item 'a' has the label 'y'"),
        ({"items": ITEMS | {"item": list("aba"), "label": list("xxx")}}, "has the text 'jam'"),
        ({"events": LOG | {"item": ["a", "B"]}}, "row 1: item 'B' has no row .* Is it 'b'"),
        ({"events": LOG | {"item": ["p", "q"]}}, "nor has any"),
        ({"events": LOG | {"user": ["u", "v"]}}, "the graph has no event"),
        ({"events": log()}, "no rows"),
        ({"window": "30d"}, "plain numbers"),
        ({"links": 0}, "--links must be at least 1"),
        ({"text_columns": ["title"]}, "no column named title"),
        ({"glove": "absent.txt"}, "absent.txt: cannot be read"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        build(out=tmp_path / "out", **{"events": LOG, "items": ITEMS} | change)
    assert not list(tmp_path.iterdir())


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = Typer()
    app.command()(data_commands.synth)
    app.command()(data_commands.build)
    pd.DataFrame(LOG).rename(columns={"user": "who"}).to_parquet("log.parquet")
    pd.DataFrame(ITEMS).to_csv("items.csv.gz", sep=";")
    for command in ("synth made", "build log.parquet items.csv.gz --out built --user-column who"):
        result = CliRunner().invoke(app, command.split())
        assert (result.exit_code, result.stdout) == (0, "")
        assert isinstance(CliRunner().invoke(app, command.split()).exception, InputError)
    assert load("made").fingerprint() == load("demo").fingerprint()
    build(LOG, ITEMS, "direct")
    assert load("built").fingerprint() == load("direct").fingerprint()


def test_no_row_is_too_late_and_none_hides_later_ones(tmp_path, events):
    january = [("u", "a", "2026-01-01"), ("u", "c", "2026-01-20"), ("v", "a", "2099-01-05")]
    build(log(*january), ITEMS, tmp_path / "1", links=1)
    rows = log(*january, ("u", "b", "2026-01-10"), ("v", "b", "2026-02-10"))
    summary = build(rows, ITEMS, tmp_path / "2", previous=tmp_path / "1")
    links = {(src, dst) for src, dst, _ in events(load(tmp_path / "2", partial=True))}
    assert links == {("b", "a"), ("c", "b"), ("a", "b")}
    assert (summary.skipped_rows, summary.withdrawn_events) == (3, 1)
    again = build(rows, ITEMS, tmp_path / "3", previous=tmp_path / "2")
    assert (again.skipped_rows, again.events, again.withdrawn_events) == (5, 0, 0)


def test_a_new_or_edited_text_is_written_once(tmp_path):
    build(log(("u", "a", 1), ("u", "x", 2)), ITEMS | {"text": ["tea", " ", "jam"]}, tmp_path / "0")
    items = {"item": list("abcx"), "label": [""] * 4, "text": ["other", "cake", "", "pie"]}
    for month, expected in enumerate(({"a": "other", "b": "cake", "x": "pie"}, {})):
        summary = build(log(), items, tmp_path / str(month + 1), previous=tmp_path / str(month))
        graph = load(tmp_path / str(month + 1), partial=True)
        assert list(graph.node_ids) == list(expected) and summary.edited_items == len(expected)
        assert not expected or list(graph.texts) == list(expected.values())
        assert graph.features.any(axis=1).all()


def test_a_builds_id_follows_from_its_content_and_parent(tmp_path):
    for name, rows in (("1", LOG), ("same", LOG), ("other", LOG | {"time": [1, 3]})):
        build(rows, ITEMS, tmp_path / name)
    build(LOG, ITEMS, tmp_path / "2", previous=tmp_path / "1")
    first, same, other, second = (
        load(tmp_path / name, partial=True).build for name in ("1", "same", "other", "2")
    )
    assert first.id == same.id == second.parent and first.parent is None
    assert len({first.id, other.id, second.id}) == 3
