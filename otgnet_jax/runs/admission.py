"""Refuses later data that does not fit a run."""

import numpy as np

from otgnet_jax.data import changes
from otgnet_jax.data.graph import Build, TemporalGraph
from otgnet_jax.errors import InputError
from otgnet_jax.runs.checkpoint import Checkpoint


def check_chain(last: Checkpoint, build: Build | None) -> None:
    """A folder holds only what its parent lacks, so none may be left out or taken again later."""
    learned = list(filter(None, last.source.get("builds", [])))
    if build is None or not learned or learned[-1] in (build.id, build.parent):
        return
    rebuild = "with --previous set to the folder that the run learned last"
    if build.id in learned:
        raise InputError(
            f"{build.folder}: the run has learned this folder and later ones, whose labels it "
            f"could undo; build any new files {rebuild}"
        )
    if build.parent in learned:
        raise InputError(
            f"{build.folder}: was built on {build.parent_name}, but the run has learned another "
            f"folder since; build these files again {rebuild}"
        )
    if build.parent is not None:
        raise InputError(
            f"{build.folder}: was built on {build.parent_name}, which the run has not learned. "
            f"Update with each missing folder first, up to {build.parent_name}, or build all "
            f"files since the run {rebuild}"
        )


def check_fits(last: Checkpoint, graph: TemporalGraph, is_new: np.ndarray) -> None:
    edges, nodes, _ = graph.sources
    if graph.listed is not None and (is_new & ~graph.listed).any():
        node = graph.node_ids[is_new & ~graph.listed][0]
        raise InputError(f"{edges}: node {node!r} is in neither the run nor {nodes}")
    if pair := changes.respelt(graph.class_names, last.catalogue.class_names):
        raise InputError(
            f"{nodes}: has class {pair[0]!r} and the run {pair[1]!r}; spell them alike"
        )
    if len(graph.time):
        _check_events(last, graph)
    if is_new.any() or graph.features.any():
        _check_features(last, graph)


def _check_events(last: Checkpoint, graph: TemporalGraph) -> None:
    edges, stored = graph.sources.edges, last.history.facts
    if graph.dated != last.source["dated"]:
        kinds = ("numbers", "dates")
        raise InputError(
            f"{edges}: the times are {kinds[graph.dated]}, but the run's were "
            f"{kinds[last.source['dated']]}"
        )
    if not graph.dated and (odd := changes.in_another_unit(graph.time, stored.events.time)).any():
        at = odd.argmax()
        ends = graph.node_ids[[graph.src[at], graph.dst[at]]]
        raise InputError(
            f"{edges}: the row from {ends[0]!r} to {ends[1]!r} has the time {graph.time[at]}, but "
            f"the run's times end at {stored.events.time.max()}; give all times in one unit"
        )
    width = 0 if graph.edge_features is None else graph.edge_features.shape[1]
    if width != stored.edge_features.shape[1]:
        raise InputError(
            f"{edges}: comes with {width} features an event, but the run had "
            f"{stored.edge_features.shape[1]}"
        )


def _check_features(last: Checkpoint, graph: TemporalGraph) -> None:
    features, dropped = graph.sources.features, last.history.facts.dropped_width
    width, trained_width = graph.features.shape[1], last.history.facts.features.shape[1] + dropped
    if width != trained_width:
        raise InputError(
            f"{features}: comes with {width} features a node, but the run had {trained_width}"
        )
    recipes = [recipe or "your own" for recipe in (graph.feature_recipe, last.source["recipe"])]
    if recipes[0] != recipes[1]:
        raise InputError(
            f"{features}: these features ({recipes[0]}) were made another way than the run's "
            f"({recipes[1]}); build the data with the same feature options"
        )
    if graph.texts is None and graph.features[:, :dropped].any():
        raise InputError(
            f"{features}: comes without the texts, which the run reads; give the whole folder as "
            "`otgnet build` wrote it"
        )
