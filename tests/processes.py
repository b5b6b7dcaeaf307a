"""Four CPU devices in all, in one process or in several that meet on loopback."""

import functools
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
from jaxlib import _jax


def run_workers(module, count, *arguments):
    """Gives the JSON that each process prints last."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", module, *map(str, (n, count, address, *arguments))],
            cwd=Path(__file__).parents[1],
            env=os.environ | {"JAX_PLATFORMS": "cpu", "no_grpc_proxy": "127.0.0.1"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for n in range(count)
    ]
    try:
        outputs = [worker.communicate(timeout=300)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0] * count
    return [json.loads(output.splitlines()[-1]) for output in outputs]


def join(**options):
    """A worker's first call. Gives its number, the count of processes and its own arguments."""
    process, processes, address = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    jax.config.update("jax_num_cpu_devices", 4 // processes)
    if processes > 1:
        # JAX has no option for the address that gloo listens on; the default is the host's name.
        _jax.make_gloo_tcp_collectives = functools.partial(
            _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
        )
        jax.distributed.initialize(
            address,
            processes,
            process,
            coordinator_bind_address=address,
            initialization_timeout=120,
            **options,
        )
    return process, processes, sys.argv[4:]
