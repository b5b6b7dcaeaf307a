"""The language example's network and fine-tuning, at a tiny size."""

import jax
import numpy as np
import pytest

from experiments import gpt2, language
from otgnet_jax import influence


@pytest.mark.parametrize("select", [None, language.is_adapter], ids=["all", "adapters"])
def test_planted_near_copies_rank_first(select):
    rng, network = np.random.default_rng(0), gpt2.Gpt2(50, 8, 16, 1, 2, lora_rank=4)
    texts = rng.integers(50, size=(44, 9))
    texts[:4] = np.where(np.arange(9) == 7, 0, texts[40:])
    texts[::2, -1] = gpt2.PADDING
    train, outputs = ((part[:, :-1], part[:, 1:]) for part in (texts[:40], texts[40:]))
    shapes = jax.eval_shape(network.init, jax.random.key(0), train[0])["params"]
    params = jax.tree.map(lambda x: 0.3 * rng.standard_normal(x.shape, np.float32), shapes)
    if select:
        params = language.fine_tuned(network, params, train, select, rate=0.01)
    options = {"solver": "ekfac", "select": select, "draws": 1, "check": False}
    found = influence.top_k(network.loss, params, train, outputs, 1, **options)
    assert found.ids[:, 0].tolist() == [0, 1, 2, 3]
    assert all("ln_" in name for name in found.diagonal) and bool(found.diagonal) != bool(select)
