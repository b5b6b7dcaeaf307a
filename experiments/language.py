"""`python -m experiments.language`: which training texts lie behind a language model's outputs.

The model continues ten prompts. A near-copy of each output is planted among the training texts,
the model is fine-tuned on them for one epoch, and influence has to find the copies again.
"""

import functools
import re
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import typer
from flax import traverse_util
from jaxtyping import Array, PyTree

from experiments import gpt2
from otgnet_jax import influence
from otgnet_jax.cli.exits import run_app
from otgnet_jax.errors import InputError

MODEL, LENGTH, OUTPUTS = "distilbert/distilgpt2", 32, 10
_PROMPT, _BATCH, _CURVATURE_TEXTS = 8, 20, 128

Tokens = tuple[np.ndarray, np.ndarray]


def main(
    texts: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            dir_okay=False,
            help="One text a line. The default is sentences of Python's language reference.",
        ),
    ] = None,
    count: Annotated[int, typer.Option(min=_BATCH, help="Training texts.")] = 1000,
    lora: Annotated[bool, typer.Option(help="Train and explain LoRA adapters alone.")] = False,
) -> None:
    """Find which training texts shaped ten outputs of distilgpt2."""
    started, rng = time.perf_counter(), np.random.default_rng(0)
    lines = texts.read_text("utf-8-sig").splitlines() if texts else reference_sentences()
    lines = list(dict.fromkeys(line for line in lines if line.strip()))
    if len(lines) < count:
        raise InputError(f"{texts or 'The reference'} has {len(lines)} texts. Lower --count.")
    lines = [lines[index] for index in rng.permutation(len(lines))[:count]]
    network, params, tokenizer = gpt2.load(MODEL, lora_rank=8 * lora)
    encode = functools.partial(tokenise, tokenizer)
    prompts = [" ".join(lines[index : index + _PROMPT]) for index in range(OUTPUTS)]
    outputs = tokenizer.decode_batch(_continued(network, params, encode(prompts)[0]))
    lines[:OUTPUTS] = (_near_copy(text, rng) for text in outputs)

    train, select = encode(lines), is_adapter if lora else is_in_block
    params = fine_tuned(network, params, train, select, rate=1e-3 if lora else 5e-5)
    found = influence.top_k(
        *(network.loss, params, train, encode(outputs), 3),
        solver="ekfac",
        select=select,
        curvature_examples=_CURVATURE_TEXTS,
    )
    for text, ids, values in zip(outputs, found.ids, np.asarray(found.values), strict=True):
        print(f"\n{text!r}")
        for index, value in zip(ids, values, strict=True):
            print(
                f"  {value:10.4g}  {'planted' if index < OUTPUTS else '':7}  {lines[index][:90]!r}"
            )
    first = (found.ids[:, 0] == np.arange(OUTPUTS)).sum()
    seconds = time.perf_counter() - started
    print(f"\nThe planted copy ranks first for {first} of {OUTPUTS} outputs ({seconds:.0f} s).")


def is_adapter(path: str) -> bool:
    return "lora" in path


def is_in_block(path: str) -> bool:
    """The dense layers of the transformer's blocks."""
    return "attn" in path or "mlp" in path


def reference_sentences() -> list[str]:
    sentences = re.split(r"(?<=[.!?]) ", " ".join(" ".join(topics.values()).split()))
    return [
        x for x in dict.fromkeys(sentences) if re.fullmatch(r"[A-Z][\w ,;:'’\"“”()-]{30,}\.", x)
    ]


def tokenise(tokenizer: Any, texts: list[str]) -> Tokens:
    """Each text's first tokens, and the token that follows each."""
    rows = np.full((len(texts), LENGTH + 1), gpt2.PADDING, np.int32)
    for row, encoding in zip(rows, tokenizer.encode_batch(texts), strict=True):
        row[: len(encoding.ids)] = encoding.ids[: LENGTH + 1]
    return rows[:, :-1].clip(0), rows[:, 1:]


def fine_tuned(
    network: gpt2.Gpt2, params: PyTree, data: Tokens, select: Callable[[str], bool], rate: float
) -> PyTree:
    """One epoch of Adam on the selected parameters."""
    flat, optimizer = traverse_util.flatten_dict(params, sep="/"), optax.adam(rate)

    @functools.partial(jax.jit, donate_argnums=1)
    def step(trained: dict, state: PyTree, flat: dict, batch: PyTree) -> tuple:
        def loss(trained: dict) -> Array:
            return network.loss(traverse_util.unflatten_dict(flat | trained, "/"), batch).mean()

        updates, state = optimizer.update(jax.grad(loss)(trained), state)
        return optax.apply_updates(trained, updates), state

    trained = {path: x for path, x in flat.items() if select(path)}
    state, order = optimizer.init(trained), np.random.default_rng(0).permutation(len(data[0]))
    for rows in np.array_split(order, -(-len(order) // _BATCH)):
        trained, state = jax.block_until_ready(
            step(trained, state, flat, (data[0][rows], data[1][rows]))
        )
    return traverse_util.unflatten_dict(flat | trained, "/")


def _continued(network: gpt2.Gpt2, params: PyTree, tokens: np.ndarray) -> list[list[int]]:
    @jax.jit
    def extend(params: PyTree, tokens: Array, place: int) -> Array:
        logits = jnp.asarray(network.apply({"params": params}, tokens))[:, place - 1]
        likeliest, words = jax.lax.top_k(logits, 20)
        drawn = jax.random.categorical(jax.random.key(place), likeliest)
        return tokens.at[:, place].set(words[jnp.arange(len(words)), drawn])

    for place in range(_PROMPT, LENGTH):
        tokens = extend(params, tokens, place)
    return tokens.tolist()


def _near_copy(text: str, rng: np.random.Generator) -> str:
    """The text without a fifth of its words."""
    words = text.split(" ")
    return " ".join(np.delete(words, rng.choice(len(words), len(words) // 5, replace=False)))


if __name__ == "__main__":
    run_app(lambda: typer.run(main))
