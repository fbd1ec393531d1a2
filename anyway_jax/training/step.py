"""One optimizer update, as pure functions."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Int

from anyway_jax import parallel
from anyway_jax.episodes.episode import Episode
from anyway_jax.episodes.pool import Pool
from anyway_jax.episodes.sampling import Draft
from anyway_jax.methods.learner import Aux, Learner
from anyway_jax.records import record
from anyway_jax.training.curriculum import Curriculum, Kind
from anyway_jax.training.state import NON_FINITE, OVERFLOW, RUNNING, TrainState

Metrics = dict[str, Array]


@record
class Totals:
    """A meta-batch's mean gradient and metrics, and the sum of its statistics."""

    gradients: Any
    aux: Aux


def meta_gradient(
    learner: Learner,
    curriculum: Curriculum,
    kind: Kind,
    mesh: Mesh,
    tasks_at_once: int,
    state: TrainState,
    data: Pool | Draft | Episode,
) -> Totals:
    """Samples the step's episodes and differentiates their mean loss.

    Each device takes its share of the tasks in chunks of `tasks_at_once` and accumulates, so the
    result depends on neither. `data` is a pool on the device, or the examples of every task slot
    as the host fetched them, or every slot's episode with its padding.
    """
    slots, size = parallel.padded_count(curriculum.meta_batch, mesh, tasks_at_once)
    pool, fetched = (data, None) if isinstance(data, Pool) else (None, data)

    def task_loss(params: Any, shared: Any, task: tuple[Array, Any]) -> tuple[Array, Aux]:
        (state, pool), (slot, fetched) = shared, task
        if pool is not None:
            fetched = curriculum.draft(kind, state.seed, state.step, slot, pool)
        _, key = curriculum.task_keys(state.seed, state.step, slot)
        variables = {**state.variables, "params": params}
        if not isinstance(fetched, Episode):
            fetched = curriculum.finish(kind, state.seed, state.step, slot, fetched)
        loss, aux = learner.loss(variables, key, fetched)
        return _weighted(loss, aux, slot, curriculum.meta_batch)

    def chunk_totals(shared: Any, tasks: Any) -> Totals:
        def chunk_loss(params: Any) -> tuple[Array, Aux]:
            one = functools.partial(task_loss, params, shared)
            if size == 1:  # Even a batch of one would put a CPU's products on a slower path.
                return one(jax.tree.map(lambda x: x[0], tasks))
            return _sum_leading(jax.vmap(one)(tasks))

        gradients, aux = jax.grad(chunk_loss, has_aux=True)(shared[0].variables["params"])
        return Totals(gradients=gradients, aux=aux)

    def on_device(shared: Any, tasks: Any) -> Totals:
        chunks = jax.tree.map(lambda x: x.reshape(len(x) // size, size, *x.shape[1:]), tasks)
        totals = _sum_over(functools.partial(chunk_totals, shared), chunks)
        if parallel.IMAGES in mesh.shape:
            # A task's devices all hold its totals. One's count, so that no rounding can part them.
            counts = jax.lax.axis_index(parallel.IMAGES) == 0
            totals = jax.tree.map(lambda total: total * counts, totals)
        return parallel.together(jax.lax.psum, totals, mesh.axis_names) if mesh.size > 1 else totals

    return parallel.over_devices(on_device, mesh)((state, pool), (jnp.arange(slots), fetched))


def apply_update(
    learner: Learner, optimizer: optax.GradientTransformation, state: TrainState, totals: Totals
) -> tuple[TrainState, Metrics]:
    """Moves the variables, unless the update is not finite or a capacity overflowed."""
    params = state.variables["params"]
    updates, opt_state = optimizer.update(totals.gradients, state.opt_state, params)
    variables = {**state.variables, "params": optax.apply_updates(params, updates)}
    variables = learner.update(variables, totals.aux.statistics, state.step)
    metrics = {**totals.aux.metrics, "gradient_norm": optax.tree.norm(totals.gradients)}

    checked = [metrics["loss"], metrics["gradient_norm"], *jax.tree.leaves(variables)]
    finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in checked]).all()
    status = jnp.where(finite, RUNNING, NON_FINITE)
    status = jnp.where(metrics.pop("overflow", 0) > 0, OVERFLOW, status)
    status = jnp.where(state.status == RUNNING, status, state.status).astype(jnp.int32)
    moved = dataclasses.replace(
        state, step=state.step + 1, variables=variables, opt_state=opt_state
    )
    state = jax.tree.map(
        lambda new, old: jnp.where(status == RUNNING, new, old).astype(old.dtype), moved, state
    )
    return dataclasses.replace(state, status=status), metrics


def _weighted(loss: Array, aux: Aux, slot: Int[Array, ""], meta_batch: int) -> tuple[Array, Aux]:
    """One slot's share of the means and the sums; nothing if the slot only pads the batch."""
    real = slot < meta_batch
    metrics = {
        name: value * real / meta_batch for name, value in {**aux.metrics, "loss": loss}.items()
    }
    statistics = jax.tree.map(lambda value: value * real, aux.statistics)
    return metrics["loss"], Aux(metrics=metrics, statistics=statistics)


def _sum_leading(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.sum(axis=0), tree)


def _sum_over(function: Any, chunks: Any) -> Any:
    """The sum of `function` over the first axis, with one result in memory at a time."""
    first = jax.tree.map(lambda x: x[0], chunks)
    if len(jax.tree.leaves(chunks)[0]) == 1:
        return function(first)
    function = jax.jit(function)  # Traced once for both the shapes and the loop.
    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), function.eval_shape(first))
    return jax.lax.scan(
        lambda total, chunk: (jax.tree.map(jnp.add, total, function(chunk)), None), zeros, chunks
    )[0]
