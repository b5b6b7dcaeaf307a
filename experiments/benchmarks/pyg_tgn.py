"""The yardstick: PyTorch Geometric's TGN, trained to classify the ends of the same events."""

from collections.abc import Callable

import numpy as np

from otgnet_jax.config import Config
from otgnet_jax.graph.history import Task


def pyg_epoch(task: Task, config: Config) -> Callable[[], float]:
    """`TGNMemory` and one `TransformerConv`, with our width, neighbours and batch size."""
    import torch
    from torch_geometric.nn import TGNMemory, TransformerConv
    from torch_geometric.nn.models.tgn import IdentityMessage, LastAggregator, LastNeighborLoader

    torch.manual_seed(0)
    history, events, width = task.history, task.training.events, config.width
    nodes = len(history.label)
    src, dst, time = (
        torch.from_numpy(column.astype(np.int64))
        for column in (events.src, events.dst, events.time - events.time[0])
    )
    features, label = torch.from_numpy(history.features), torch.from_numpy(history.label).long()
    message = torch.zeros(len(src), 1)  # the events have no features of their own

    time_width = config.time_width
    identity = IdentityMessage(1, width, time_width)
    memory = TGNMemory(nodes, 1, width, time_width, identity, LastAggregator())
    project = torch.nn.Linear(features.shape[1], width)
    attend = TransformerConv(width, width // 2, heads=2, dropout=0.1, edge_dim=time_width)
    head = torch.nn.Linear(width, len(history.class_task))
    modules = torch.nn.ModuleList([memory, project, attend, head])
    optimiser = torch.optim.Adam(modules.parameters(), config.learning_rate or 1e-3)
    neighbours = LastNeighborLoader(nodes, config.neighbours)
    row_of = torch.empty(nodes, dtype=torch.long)

    def epoch() -> float:
        memory.reset_state()
        neighbours.reset_state()
        for start in range(0, len(src), config.batch_size):
            batch = slice(start, start + config.batch_size)
            ends = torch.cat([src[batch], dst[batch]])
            members, edges, edge_ids = neighbours(ends.unique())
            row_of[members] = torch.arange(len(members))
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
