"""The tuned convolution, block and pooling: the only encoder code that knows the platform."""

import contextlib

import jax


def precision(*, train: bool) -> contextlib.AbstractContextManager[object]:
    """Full float32 outside training, so that stored features do not depend on the device.

    By default a GPU multiplies in TF32 and a TPU in bfloat16, which keep only three or two digits.
    """
    return contextlib.nullcontext() if train else jax.default_matmul_precision("highest")
