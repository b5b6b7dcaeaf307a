"""Spread examples over devices and hosts."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from otgnet_jax.influence.arrays import as_arrays, automatic, on_host
from otgnet_jax.influence.examples import count_rows


def shard(
    data: PyTree, mesh: Mesh | None = None, rows_per_process: int | None = None
) -> tuple[PyTree, Array]:
    """Spread this process's examples over its devices of `mesh`.

    The default is the mesh from `jax.set_mesh`, or else all devices.
    Returns the global data and its `weights`, which are 0 for the rows that pad each process's
    share. Processes that hold different numbers of examples pass the same `rows_per_process`.
    """
    mesh = mesh or jax.sharding.get_mesh()
    mesh = Mesh(np.array(jax.devices()), ("examples",)) if mesh.empty else automatic(mesh)
    data = as_arrays("data", data, on_host)
    rows, devices = count_rows("data", data), len(mesh.local_devices)
    if not 0 < rows <= (rows_per_process or rows):
        raise ValueError(f"This process has {rows} examples; it needs 1 to rows_per_process.")
    slots = np.arange(-(-(rows_per_process or rows) // devices) * devices)
    padded = jax.tree.map(lambda x: x[np.minimum(slots, rows - 1)], data)
    sharding = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    return jax.make_array_from_process_local_data(
        sharding, (padded, (slots < rows).astype(np.float32))
    )
