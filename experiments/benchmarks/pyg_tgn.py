"""The yardstick: PyTorch Geometric's TGN, trained to classify the ends of the same events."""

from collections.abc import Callable

import numpy as np

from experiments.benchmarks.measure import peer_device
from otgnet_jax.config import Config
from otgnet_jax.graph.history import Task


def pyg_epoch(task: Task, config: Config) -> Callable[[], float]:
    """`TGNMemory` and one `TransformerConv`, with our width, neighbours and batch size."""
    import torch
    from torch_geometric.nn import TGNMemory, TransformerConv
    from torch_geometric.nn.models.tgn import IdentityMessage, LastAggregator, LastNeighborLoader

    torch.manual_seed(0)
    history, events, width = task.history, task.training.events, config.width
    nodes, device = len(history.label), peer_device()
    src, dst, time = (
        torch.tensor(column.astype(np.int64), device=device)
        for column in (events.src, events.dst, events.time - events.time[0])
    )
    features = torch.tensor(history.features, device=device)
    label = torch.tensor(history.label, device=device).long()
    message = torch.zeros(len(src), 1, device=device)  # the events have no features of their own

    time_width = config.time_width
    identity = IdentityMessage(1, width, time_width)
    memory = TGNMemory(nodes, 1, width, time_width, identity, LastAggregator())
    project = torch.nn.Linear(features.shape[1], width)
    attend = TransformerConv(width, width // 2, heads=2, dropout=0.1, edge_dim=time_width)
    head = torch.nn.Linear(width, len(history.class_task))
    modules = torch.nn.ModuleList([memory, project, attend, head]).to(device)
    optimiser = torch.optim.Adam(modules.parameters(), config.learning_rate or 1e-3)
    neighbours = LastNeighborLoader(nodes, config.neighbours, device)
    row_of = torch.empty(nodes, dtype=torch.long, device=device)

    def epoch() -> float:
        memory.reset_state()
        neighbours.reset_state()
        for start in range(0, len(src), config.batch_size):
            batch = slice(start, start + config.batch_size)
            ends = torch.cat([src[batch], dst[batch]])
            members, edges, edge_ids = neighbours(ends.unique())
            row_of[members] = torch.arange(len(members), device=device)
            state, last_update = memory(members)
            ages = memory.time_enc((last_update[edges[0]] - time[edge_ids]).float())
            embedding = attend(state + project(features[members]), edges, ages)
            loss = torch.nn.functional.cross_entropy(
                head(embedding[row_of[ends]]), label[ends], ignore_index=-1
            )
            memory.update_state(src[batch], dst[batch], time[batch], message[batch])
            neighbours.insert(src[batch], dst[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            memory.detach()
        return loss.item()

    return epoch
