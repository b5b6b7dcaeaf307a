"""Compiles each hot function for an H100, with no GPU present, and counts what it would launch."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax
from jax.experimental import topologies

import otgnet_jax as otg
from experiments.benchmarks.measure import import_peer
from otgnet_jax.engine.compiler import Compiled
from otgnet_jax.errors import InputError

HOT = ("train_call", "encode_all", "walk_call", "add_tally")
MOST_KERNELS = 150  # in any of them, for `otgnet`
# The card's published limits, in the form of XLA's GpuTargetConfigProto.
H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 13 }
dnn_version_info { major: 9 minor: 12 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132
  fpus_per_core: 128
  clock_rate_ghz: 1.98
  device_memory_size: 84929347584
  memory_bandwidth: 3352320000000
  l2_cache_size: 52428800
  shared_memory_per_core: 233472
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  registers_per_core_limit: 65536
  registers_per_block_limit: 65536
  threads_per_core_limit: 2048
  threads_per_block_limit: 1024
  threads_per_warp: 32
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
}
"""
_LAUNCH = re.compile(r" (fusion|custom-call|sort|copy|scatter|conditional|while)\(")


class Count(NamedTuple):
    """Of one call. A loop's body counts once."""

    function: str
    kernels: int
    sorts: int
    loops: int
    waits: int  # loops and branches whose condition the host must read
    megabytes: float  # of temporary buffers

    @property
    def over_budget(self) -> bool:
        loops_in_step = self.loops if self.function == "train_call" else 0
        return self.kernels > MOST_KERNELS or bool(self.sorts or self.waits or loops_in_step)


def report(methods: list[str]) -> bool:
    """Prints the counts under the Yelp preset, and tells whether `otgnet` keeps its budget."""
    if not import_peer("jax_cuda13_plugin"):
        raise InputError('counting kernels needs the `kernels` extra: pip install ".[kernels]"')
    jax.config.update("jax_platforms", "cpu")
    print("| Method | Function | Kernels | Sorts | Loops | Waits for the host | Temporary MB |")
    print("|---|---|--:|--:|--:|--:|--:|")
    kept = True
    for method in methods:
        for count in counts(otg.Config.create("yelp", method=method, epochs=1)):
            print("| {} | {} | {} | {} | {} | {} | {:.1f} |".format(method, *count), flush=True)
            kept &= not (method == "otgnet" and count.over_budget)
    return kept


def counts(config: otg.Config) -> Iterator[Count]:
    """In the second task of a graph with Yelp's features, so that a buffer is replayed."""
    calls: dict[str, tuple[Compiled, tuple]] = {}

    def spy(function: Compiled, *arguments: Any) -> Any:
        settings, arrays = arguments[: function.static], arguments[function.static :]
        calls[function.function.__name__] = function, (settings, jax.eval_shape(lambda: arrays))
        return function.jitted(*arguments)

    as_on_a_gpu = mock.patch("otgnet_jax.engine.calls.counts_freely", lambda: False)
    with mock.patch.object(Compiled, "__call__", spy), as_on_a_gpu:
        otg.run(otg.synthesize(nodes=900, events=900, tasks=2, features=300), config)
    card = topologies.get_topology_desc(platform="cuda", target_config=H100, topology="1x1x1")
    on_card = jax.sharding.SingleDeviceSharding(card.devices[0])
    for name in filter(calls.__contains__, HOT):
        function, (settings, shapes) = calls[name]
        shapes = jax.tree.map(lambda shape: shape.update(sharding=on_card), shapes)
        yield _count(name, function.for_platform("gpu").lower(*settings, *shapes).compile())


def _count(name: str, executable: Any) -> Count:
    text = executable.as_text()
    bodies = {
        found[2]: found for found in re.finditer(r"^(ENTRY )?%(\S+) .*?^}", text, re.S | re.M)
    }
    looped = set(re.findall(r"body=%([\w.-]+)", text))
    code = "".join(body[0] for title, body in bodies.items() if body[1] or title in looped)
    kinds = Counter(_LAUNCH.findall(code))
    waits = kinds["conditional"] + kinds["while"] - code.count("known_trip_count")
    kernels, sorts = kinds.total() - kinds["while"], len(re.findall(r" sort\(|RadixSort", text))
    memory = executable.memory_analysis().temp_size_in_bytes / 1e6
    return Count(name, kernels, sorts, kinds["while"], waits, memory)
