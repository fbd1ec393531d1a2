"""Spreading tasks, and the images of one task, over the devices of one or many hosts."""

import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS, IMAGES = "tasks", "images_of_a_task"
SHARED, SPLIT = PartitionSpec(), PartitionSpec(AXIS)


def task_mesh(devices: Sequence[Any] | None = None) -> Mesh:
    """All devices of all hosts, or the given ones, along one axis of tasks."""
    return Mesh(np.array(jax.devices() if devices is None else devices), (AXIS,))


def mesh_for(tasks: int, *, divide_images: bool = False) -> Mesh:
    """The devices for so many tasks at a time.

    With more devices than tasks, `divide_images` gives each task several, along a second axis.
    Otherwise one host leaves the rest out: an idle CPU device's core then helps the others.
    """
    if divide_images and tasks < jax.device_count():
        devices = np.array(jax.devices())
        return Mesh(devices.reshape(math.gcd(tasks, len(devices)), -1), (AXIS, IMAGES))
    return task_mesh(jax.devices()[:tasks] if jax.process_count() == 1 else None)


def is_cpu(mesh: Mesh) -> bool:
    """Whether tasks should run one at a time, which is fastest on a CPU."""
    return mesh.devices.flat[0].platform == "cpu"


def is_leader() -> bool:
    """Whether this is the one process that writes files and prints results."""
    return jax.process_index() == 0


def from_leader(tree: Any) -> Any:
    """The leader's arrays, in every process. The others pass arrays of the same shapes."""
    return tree if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(tree)


def anywhere(*flags: bool) -> list[bool]:
    """For each flag, whether any process raised it. All processes must call this together."""
    if jax.process_count() == 1:
        return list(flags)
    return multihost_utils.process_allgather(np.array(flags)).any(axis=0).tolist()


def smallest(value: float) -> float:
    """The least of all processes' values, to float32's precision. All must call this together."""
    if jax.process_count() == 1:
        return value
    return float(multihost_utils.process_allgather(np.float32(value)).min())


def all_agree(text: str) -> bool:
    """Whether every process has this same text. All must call this together."""
    digest = np.frombuffer(hashlib.sha256(text.encode()).digest(), np.int32)
    return not anywhere(not np.array_equal(from_leader(digest), digest))[0]


def place(tree: Any, mesh: Mesh, spec: PartitionSpec = SHARED) -> Any:
    """Puts host arrays, which every process holds alike, on the mesh."""
    sharding = NamedSharding(mesh, spec)

    def put(leaf: Any) -> jax.Array:
        array = np.asarray(leaf)
        return jax.make_array_from_callback(array.shape, sharding, lambda part: array[part])

    return jax.tree.map(put, tree)


def to_host(tree: Any) -> Any:
    """NumPy copies of arrays that this host holds whole."""

    def get(leaf: Any) -> np.ndarray:
        spans_hosts = isinstance(leaf, jax.Array) and not leaf.is_fully_addressable
        return np.array(leaf.addressable_data(0) if spans_hosts else leaf)

    return jax.tree.map(get, tree)


def padded_count(tasks: int, mesh: Mesh, at_once: int) -> tuple[int, int]:
    """The task slots that give each device whole chunks, and the size of a chunk."""
    per_device = math.ceil(tasks / mesh.shape[AXIS])
    chunks = math.ceil(per_device / at_once)
    size = math.ceil(per_device / chunks)
    return mesh.shape[AXIS] * chunks * size, size


def together(collective: Callable[[Any, Any], Any], tree: Any, axes: Any) -> Any:
    """A collective such as `psum`, on all of a tree's arrays at once. Each makes devices wait."""
    flat, unravel = ravel_pytree(tree)
    return unravel(collective(flat, axes))


def map_tasks(function: Callable[[Any, Any], Any], mesh: Mesh, at_once: int) -> Callable[..., Any]:
    """Turns `function(shared, task)` into one of `(shared, tasks)`, with results on every host."""

    def on_device(shared: Any, tasks: Any) -> Any:
        results = jax.lax.map(
            lambda task: function(shared, task), tasks, batch_size=at_once if at_once > 1 else None
        )
        return jax.lax.all_gather(results, AXIS, tiled=True) if mesh.is_multi_process else results

    return over_devices(on_device, mesh, SHARED if mesh.is_multi_process else SPLIT)


def over_devices(
    function: Callable[[Any, Any], Any], mesh: Mesh, result: PartitionSpec = SHARED
) -> Callable[..., Any]:
    """Gives each device the shared argument and its part of the tasks."""
    if mesh.size == 1:
        return function
    return jax.shard_map(
        function, mesh=mesh, in_specs=(SHARED, SPLIT), out_specs=result, check_vma=False
    )
