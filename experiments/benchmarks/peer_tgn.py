"""The yardsticks: the TGNs of PyTorch Geometric and of TGM, trained on the ends of our events."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from experiments.benchmarks.measure import peer_device
from otgnet_jax.config import Config
from otgnet_jax.graph.history import Task

# An epoch of batches: sources, targets, times, the nodes read, their edges and those edges' times.
Loader = Callable[[], Iterator[tuple]]


def tgn_epoch(library: str, task: Task, config: Config) -> Callable[[], float]:
    """A library's loader and `TGNMemory`, and one `TransformerConv`, with our sizes."""
    import torch
    from torch_geometric.nn import TransformerConv

    torch.manual_seed(0)
    history, events, width = task.history, task.training.events, config.width
    nodes, device, time_width = len(history.label), peer_device(), config.time_width
    columns = events.src, events.dst, events.time - events.time[0]
    src, dst, time = (torch.tensor(column.astype(np.int64), device=device) for column in columns)
    tgn, loader = (_tgm if library == "tgm" else _pyg)(src, dst, time, nodes, config)
    features = torch.tensor(history.features, device=device)
    label = torch.tensor(history.label, device=device).long()

    identity = tgn.IdentityMessage(1, width, time_width)
    memory = tgn.TGNMemory(nodes, 1, width, time_width, identity, tgn.LastAggregator())
    project = torch.nn.Linear(features.shape[1], width)
    attend = TransformerConv(width, width // 2, heads=2, dropout=0.1, edge_dim=time_width)
    head = torch.nn.Linear(width, len(history.class_task))
    modules = torch.nn.ModuleList([memory, project, attend, head]).to(device)
    optimiser = torch.optim.Adam(modules.parameters(), config.learning_rate or 1e-3)

    def epoch() -> float:
        memory.reset_state()
        for src, dst, time, members, edges, edge_time in loader():
            ends, (state, last_update) = torch.cat([src, dst]), memory(members)
            ages = memory.time_enc((last_update[edges[0]] - edge_time).float())
            embedding = attend(state + project(features[members]), edges, ages)
            logits = head(embedding[torch.searchsorted(members, ends)])
            loss = torch.nn.functional.cross_entropy(logits, label[ends], ignore_index=-1)
            # The events have no features of their own.
            memory.update_state(src, dst, time, torch.zeros(len(src), 1, device=device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            memory.detach()
        return loss.item()

    return epoch


def _pyg(src: Any, dst: Any, time: Any, nodes: int, config: Config) -> tuple[Any, Loader]:
    import torch
    from torch_geometric.nn.models import tgn

    neighbours = tgn.LastNeighborLoader(nodes, config.neighbours, src.device)

    def loader() -> Iterator[tuple]:
        neighbours.reset_state()
        for batch in zip(*(x.split(config.batch_size) for x in (src, dst, time)), strict=True):
            members, edges, numbers = neighbours(torch.cat(batch[:2]).unique())
            yield *batch, members, edges, time[numbers]
            neighbours.insert(*batch[:2])

    return tgn, loader


def _tgm(src: Any, dst: Any, time: Any, nodes: int, config: Config) -> tuple[Any, Loader]:
    import torch
    from tgm import DGraph, constants, data, hooks
    from tgm.nn.encoder import tgn

    ends = torch.stack([src, dst], 1).int().cpu()
    graph = DGraph(data.DGData.from_raw(time.cpu(), ends), src.device)
    manager, seeds = hooks.HookManager(["train"]), (["edge_src", "edge_dst"], ["edge_time"] * 2)
    manager.register("train", hooks.RecencyNeighborHook(nodes, [config.neighbours], *seeds))
    manager.register("train", hooks.DeduplicationHook())
    manager.set_active_hooks("train")

    def loader() -> Iterator[tuple]:
        manager.reset_state()
        for batch in data.DGDataLoader(graph, config.batch_size, hook_manager=manager):
            far = batch.nbr_nids[0]
            near, real = batch.seed_nids[0][:, None].expand_as(far), far != constants.PADDED_NODE_ID
            edges = batch.global_to_local(torch.stack([far[real], near[real]]))
            numbers = batch.edge_src, batch.edge_dst, batch.edge_time, batch.unique_nids, edges
            yield *(each.long() for each in numbers), batch.nbr_edge_time[0][real]

    return tgn, loader
