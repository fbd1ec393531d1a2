"""Padding episodes to the largest way, so that a short run compiles one update and not one per way.

Only the sampler is compiled for each way. The episodes, and so the results, stay the same.
"""

import dataclasses
import functools
import math
import statistics
from collections import defaultdict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from anyway_jax import parallel
from anyway_jax.compiling import LIGHTLY
from anyway_jax.episodes.episode import Episode
from anyway_jax.episodes.pool import Pool
from anyway_jax.records import record, static
from anyway_jax.training.curriculum import Curriculum, Kind

# Input values times weights. On two cores, a Conv4's MAML trains on this much padding in the time
# that one more program takes to compile.
_PADDING_WORTH_A_PROGRAM = 1.3e12

Families = dict[Kind, tuple[Kind, ...]]
"""For a kind of episode, all the kinds that differ from it only by way, from the least way up."""


@record
class Padded:
    """An episode whose last classes have no real example. The others number one of `ways`."""

    ways: tuple[int, ...] = static()
    episode: Episode


def families_of(curriculum: Curriculum) -> Families:
    """The kinds that could share a program."""
    groups = defaultdict(list)
    for kind in sorted(set(curriculum.kinds), key=lambda kind: kind.shape.way):
        groups[dataclasses.replace(kind.shape, way=1), kind.augmenting].append(kind)
    return {kind: tuple(group) for group in groups.values() if len(group) > 1 for kind in group}


def padding_pays(families: Families, episodes: int, pool: Pool, params: Any) -> bool:
    """Whether padding so many episodes is likely to cost less than the compiling that it saves."""
    extra = statistics.mean(f[-1].shape.examples - k.shape.examples for k, f in families.items())
    saved = len(families) - len(set(families.values()))
    return is_cheaper(episodes * extra, saved, pool.examples.shape[1:], params)


def is_cheaper(examples: float, programs: int, shape: tuple[int, ...], params: Any) -> bool:
    """Whether so many more examples take less time than compiling so many more programs.

    It holds for tests too, which both run and compile in about a third of an update's time.
    """
    weights = sum(leaf.size for leaf in jax.tree.leaves(params))
    return examples * math.prod(shape) * weights < programs * _PADDING_WORTH_A_PROGRAM


@functools.partial(jax.jit, static_argnums=range(5), compiler_options=LIGHTLY)
def padded_tasks(
    curriculum: Curriculum,
    family: tuple[Kind, ...],
    kind: Kind,
    mesh: Mesh,
    slots: int,
    seed: Array,
    step: Array,
    pool: Pool,
) -> Padded:
    """A step's episodes of this kind, in the shape of the family's last."""

    def episode(kind: Kind, shared: tuple[Array, Array, Pool], slot: Array) -> Episode:
        seed, step, pool = shared
        draft = curriculum.draft(kind, seed, step, slot, pool)
        return curriculum.finish(kind, seed, step, slot, draft)

    def task(shared: tuple[Array, Array, Pool], slot: Array) -> Padded:
        room, layout = jax.tree.flatten(
            jax.eval_shape(functools.partial(episode, family[-1]), shared, slot)
        )
        fields = [
            jax.lax.dynamic_update_slice(jnp.zeros_like(full), x, (0,) * x.ndim)
            for x, full in zip(jax.tree.leaves(episode(kind, shared, slot)), room, strict=True)
        ]
        ways = tuple(one.shape.way for one in family)
        return Padded(ways=ways, episode=jax.tree.unflatten(layout, fields))

    return parallel.map_tasks(task, mesh, 1)((seed, step, pool), np.arange(slots))
