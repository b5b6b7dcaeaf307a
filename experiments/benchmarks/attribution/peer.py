"""kronfluence on the same weights and data. Importing this needs PyTorch."""

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from jaxtyping import PyTree
from kronfluence import Analyzer, FactorArguments, ScoreArguments, Task, prepare_model
from torch import nn
from torch.utils.data import TensorDataset


class _Classification(Task):
    """Cross-entropy of `logits(model, batch)` against `batch[1]`, where -100 marks padding."""

    def __init__(self, logits: Callable, tracked: list[str] | None = None) -> None:
        self.logits, self.tracked = logits, tracked

    def compute_train_loss(self, batch: Any, model: nn.Module, sample: bool = False) -> Any:
        logits, labels = self.logits(model, batch).flatten(0, -2), batch[1].flatten().long()
        if sample:
            drawn = torch.multinomial(logits.detach().softmax(-1), 1)[:, 0]
            labels = torch.where(labels < 0, labels, drawn)
        return nn.functional.cross_entropy(logits, labels, reduction="sum")

    def compute_measurement(self, batch: Any, model: nn.Module) -> Any:
        return self.compute_train_loss(batch, model)

    def get_influence_tracked_modules(self) -> list[str] | None:
        return self.tracked

    def get_attention_mask(self, batch: Any) -> Any:
        return batch[1] >= 0 if batch[1].ndim == 2 else None


class Kronfluence:
    """Factors are fitted on construction. A damping of None is kronfluence's own heuristic."""

    def __init__(self, model: nn.Module, task: Task, train: tuple, batch_size: int) -> None:
        torch.manual_seed(0)
        self.folder, self.train, self.batch_size = tempfile.TemporaryDirectory(), train, batch_size
        self.analyzer = Analyzer(
            "bench",
            prepare_model(model, task),
            task,
            disable_tqdm=True,
            output_dir=self.folder.name,
        )
        self.analyzer.fit_all_factors(
            "ekfac", _dataset(train), batch_size, factor_args=FactorArguments(strategy="ekfac")
        )

    def scores(self, target: tuple, damping: float | None) -> np.ndarray:
        self.analyzer.compute_pairwise_scores(
            *("pairs", "ekfac", _dataset(target), _dataset(self.train)),
            *(len(target[0]), self.batch_size),
            score_args=ScoreArguments(damping_factor=damping),
            overwrite_output_dir=True,
        )
        return self.analyzer.load_pairwise_scores("pairs")["all_modules"].numpy()

    def self_influence(self, damping: float | None) -> np.ndarray:
        self.analyzer.compute_self_scores(
            *("own", "ekfac", _dataset(self.train), self.batch_size),
            score_args=ScoreArguments(damping_factor=damping),
            overwrite_output_dir=True,
        )
        return self.analyzer.load_self_scores("own")["all_modules"].numpy()


def _dataset(arrays: tuple) -> TensorDataset:
    return TensorDataset(*(torch.tensor(np.asarray(x)) for x in arrays))


class _ChannelsLast(nn.Module):
    def forward(self, x: Any) -> Any:
        return x.permute(0, 2, 3, 1).flatten(1)


def _layer(kernel: Any, bias: Any) -> nn.Module:
    kernel, bias = torch.tensor(np.asarray(kernel)), torch.tensor(np.asarray(bias))
    layer: nn.Module
    if kernel.ndim == 4:
        layer, kernel = (
            nn.Conv2d(kernel.shape[2], kernel.shape[3], 3, 2, 1),
            kernel.permute(3, 2, 0, 1),
        )
    else:
        layer, kernel = nn.Linear(*kernel.shape), kernel.T
    layer.load_state_dict({"weight": kernel, "bias": bias})
    return layer


def classifier(params: PyTree, train: tuple, batch_size: int = 250) -> Kronfluence:
    """One of the networks in `images`."""
    made: list[Any] = [_layer(**weights) for _, weights in sorted(params["params"].items())]
    convolutions = [layer for layer in made if isinstance(layer, nn.Conv2d)]
    dense = sorted(made[len(convolutions) :], key=lambda layer: -layer.weight.shape[1])
    layers = [part for layer in convolutions + dense for part in (layer, nn.ReLU())]
    if convolutions:
        layers.insert(2 * len(convolutions), _ChannelsLast())
        layers.insert(0, nn.Unflatten(1, (1, 28, 28)))
    task = _Classification(lambda model, batch: model(batch[0]))
    return Kronfluence(nn.Sequential(*layers[:-1]), task, train, batch_size)


def language_model(name: str, batch_size: int = 10) -> Callable[[tuple], Kronfluence]:
    """GPT-2's dense layers, as `nn.Linear`, the only kind that kronfluence tracks."""
    from transformers import AutoModelForCausalLM
    from transformers.pytorch_utils import Conv1D

    model = AutoModelForCausalLM.from_pretrained(name)
    dense = {path: layer for path, layer in model.named_modules() if isinstance(layer, Conv1D)}
    for path, layer in dense.items():
        model.set_submodule(path, _layer(layer.weight.detach(), layer.bias.detach()))
    task = _Classification(lambda model, batch: model(batch[0]).logits, list(dense))
    return lambda train: Kronfluence(model, task, train, batch_size)
