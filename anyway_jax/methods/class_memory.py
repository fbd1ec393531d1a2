"""A memory of each training class's prototype. It shapes a head's loss, and never its tests."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from anyway_jax.errors import InputError
from anyway_jax.methods.learner import Spec

ClassMemory = dict[str, Array]
"""`means` of shape [classes, d], and `seen`, which is 1 for the classes that have one, else 0."""

ClassSums = dict[str, Array]
"""`sums` of shape [classes, d] and their `weights`, which add up over tasks and devices."""


def empty_memory(spec: Spec) -> ClassMemory:
    """A memory that has seen no class."""
    if spec.classes < 1:
        raise InputError(
            "A memory of class prototypes needs the number of training classes. "
            "Pass it as Spec(classes=...)."
        )
    return {"means": jnp.zeros((spec.classes, *spec.input_shape)), "seen": jnp.zeros(spec.classes)}


def recall(
    memory: ClassMemory, ids: Int[Array, " way"]
) -> tuple[Float[Array, "way d"], Bool[Array, " way"]]:
    """The classes' remembered means, and which of them have one. The others' are 0."""
    seen = _in_table(memory, ids) & (jnp.take(memory["seen"], ids, mode="clip") > 0)
    return jnp.where(seen[:, None], jnp.take(memory["means"], ids, 0, mode="clip"), 0), seen


def class_sums(
    memory: ClassMemory,
    ids: Int[Array, " n"],
    vectors: Float[Array, "n d"],
    weights: Float[Array, " n"],
) -> ClassSums:
    """Weighted vectors, added up by class. An id of -1 adds nothing."""
    weights = jnp.where(_in_table(memory, ids), weights, 0).astype(memory["seen"].dtype)
    terms = weights[:, None] * vectors.astype(memory["means"].dtype)
    return {
        "sums": jnp.zeros_like(memory["means"]).at[ids].add(terms),
        "weights": jnp.zeros_like(memory["seen"]).at[ids].add(weights),
    }


def overwritten(memory: ClassMemory, found: ClassSums) -> ClassMemory:
    """The memory in which each class with evidence holds that evidence's mean."""
    met = found["weights"] > 0
    means = found["sums"] / jnp.where(met, found["weights"], 1)[:, None]
    return {
        "means": jnp.where(met[:, None], means, memory["means"]),
        "seen": jnp.where(met, 1, memory["seen"]),
    }


def _in_table(memory: ClassMemory, ids: Int[Array, " n"]) -> Bool[Array, " n"]:
    return (ids >= 0) & (ids < len(memory["seen"]))
