"""The linear layer that gradient-based learners adapt."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

Linear = dict[str, Array]
"""`{"kernel": [features, outputs], "bias": [outputs]}`."""


def init_linear(key: PRNGKeyArray, features: int, outputs: int, std: float | None = None) -> Linear:
    """PyTorch's default, uniform in ±1/√features; or normal weights of the given deviation."""
    if std is not None:
        kernel = std * jax.random.normal(key, (features, outputs))
        return {"kernel": kernel, "bias": jnp.zeros(outputs)}
    bound = features**-0.5
    values = jax.random.uniform(key, (features + 1, outputs), minval=-bound, maxval=bound)
    return {"kernel": values[:-1], "bias": values[-1]}


def apply_linear(layer: Linear, features: Float[Array, "n features"]) -> Float[Array, "n outputs"]:
    """The logits of each row."""
    return features @ layer["kernel"] + layer["bias"][None]


def select_outputs(layer: Linear, columns: Int[Array, " way"]) -> Linear:
    """The paper's S_j, applied to the weights instead of the logits."""
    return {name: jnp.asarray(layer[name])[..., columns] for name in ("kernel", "bias")}


def prototype_linear(
    features: Float[Array, "n features"],
    labels: Int[Array, " n"],
    mask: Bool[Array, " n"],
    outputs: int,
) -> Linear:
    """The layer that scores as ProtoNet does: Proto-MAML's start (Triantafillou et al., 2020)."""
    members = jax.nn.one_hot(labels, outputs, dtype=features.dtype) * mask[:, None]
    means = members.T @ features / jnp.maximum(members.sum(0), 1)[:, None]
    return {"kernel": 2 * means.T, "bias": -jnp.sum(means**2, axis=-1)}
