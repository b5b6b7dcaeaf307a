"""GPT-2 in Flax, with optional LoRA adapters and the weights from Hugging Face."""

import json
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from jaxtyping import Array, PyTree

PADDING = -100  # the label of a position that does not count


class Block(nn.Module):
    heads: int
    lora_rank: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width, normed = x.shape[-1], nn.LayerNorm(1e-5, name="ln_1")(x)
        projected = nn.Dense(3 * width, name="attn.c_attn")(normed)
        if self.lora_rank:
            narrow = nn.Dense(self.lora_rank, use_bias=False, name="lora_down")(normed)
            zeros = nn.initializers.zeros
            projected += nn.Dense(3 * width, False, kernel_init=zeros, name="lora_up")(narrow)
        parts = jnp.split(projected.reshape(*x.shape[:2], 3 * self.heads, -1), 3, axis=2)
        attended = jax.nn.dot_product_attention(*parts, is_causal=True).reshape(x.shape)
        x += nn.Dense(width, name="attn.c_proj")(attended)
        wide = nn.Dense(4 * width, name="mlp.c_fc")(nn.LayerNorm(1e-5, name="ln_2")(x))
        return x + nn.Dense(width, name="mlp.c_proj")(nn.gelu(wide))


class Gpt2(nn.Module):
    vocabulary: int
    positions: int
    width: int
    layers: int
    heads: int
    lora_rank: int = 0

    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        words = nn.Embed(self.vocabulary, self.width, name="wte")
        places = nn.Embed(self.positions, self.width, name="wpe")
        x = words(tokens) + places(jnp.arange(tokens.shape[1]))
        for layer in range(self.layers):
            x = Block(self.heads, self.lora_rank, name=f"h.{layer}")(x)
        return words.attend(nn.LayerNorm(1e-5, name="ln_f")(x))

    @nn.nowrap
    def loss(self, params: PyTree, batch: tuple[Array, Array]) -> Array:
        """Each text's summed cross-entropy, from its tokens and the tokens that follow them."""
        tokens, labels = batch
        logits = self.apply({"params": params}, tokens)
        errors = optax.softmax_cross_entropy_with_integer_labels(logits, labels.clip(0))
        return (errors * (labels != PADDING)).sum(axis=1)


def load(name: str, lora_rank: int = 0) -> tuple[Gpt2, PyTree, Any]:
    """The network, its parameters and its tokenizer. Adapters start by changing nothing."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    sizes = json.loads(Path(hf_hub_download(name, "config.json")).read_text())
    keys = "vocab_size", "n_positions", "n_embd", "n_layer", "n_head"
    network = Gpt2(*(sizes[key] for key in keys), lora_rank=lora_rank)  # type: ignore[misc]
    stored = load_file(hf_hub_download(name, "model.safetensors"))
    stored = {key.removeprefix("transformer."): array for key, array in stored.items()}

    def start() -> dict:
        tree = network.init(jax.random.key(0), jnp.zeros((1, 1), int))["params"]
        return traverse_util.flatten_dict(tree)

    params = jax.jit(lambda: {path: x for path, x in start().items() if "lora" in path[-2]})()
    for path in jax.eval_shape(start).keys() - params.keys():
        key = ".".join([*path[:-1], "bias" if path[-1] == "bias" else "weight"])
        params[path] = jnp.asarray(stored.pop(key))
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    return network, traverse_util.unflatten_dict(params), tokenizer
