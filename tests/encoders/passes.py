"""An encoder called as any Flax module is, with its parameters and stored statistics."""

import jax
import jax.numpy as jnp

KEY = jax.random.key(0)


def initial(encoder, shape, key=KEY):
    variables = encoder.init(key, jnp.zeros((1, *shape)), mask=None, train=False)
    return variables.get("params", {}), variables.get("batch_stats", {})


def shapes_of(encoder, shape):
    return jax.eval_shape(lambda: initial(encoder, shape))


def in_training(encoder, params, running, x, mask, dropout_key=None):
    """The features, and the moments that the layers report."""
    features, reported = encoder.apply(
        {"params": params, "batch_stats": running},
        x,
        mask=mask,
        train=True,
        rngs={} if dropout_key is None else {"dropout": dropout_key},
        mutable=["moments"],
    )
    return features, reported.get("moments", {})


def in_testing(encoder, params, running, x):
    return encoder.apply({"params": params, "batch_stats": running}, x, mask=None, train=False)
