"""What training carries from one update to the next."""

from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Array, Int, PRNGKeyArray, UInt32

from anyway_jax.methods.learner import Learner, Spec, Variables
from anyway_jax.records import record

RUNNING, NON_FINITE, OVERFLOW = range(3)
"""The values of `TrainState.status`."""

# Streams of keys. They differ from the evaluator's, in case both use one seed on one split.
INIT, SHAPES, TASKS = range(10, 13)


@record
class TrainState:
    """Everything that decides the next update. Keys derive from the seed and the step.

    Attributes:
        seed: The run's seed.
        step: The number of updates made.
        status: `RUNNING`, or why update `step + 1` was withheld. Then nothing changes any more,
            so the host may look late and still find the last good state.
        variables: The learner's variables.
        opt_state: The optimizer's state.
    """

    seed: UInt32[Array, ""]
    step: Int[Array, ""]
    status: Int[Array, ""]
    variables: Variables
    opt_state: Any


def stream_key(seed: Array, stream: int, step: Array | int) -> PRNGKeyArray:
    """The key of one purpose at one step."""
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), stream), step)


def initial_state(
    learner: Learner, optimizer: optax.GradientTransformation, spec: Spec, seed: int
) -> TrainState:
    """The state before the first update, on the host."""

    @jax.jit
    def make(seed: Array) -> tuple[Variables, Any]:
        variables = learner.init(stream_key(seed, INIT, 0), spec)
        return variables, optimizer.init(variables["params"])

    variables, opt_state = make(np.uint32(seed))
    counters: dict[str, Any] = {
        "seed": np.uint32(seed),
        "step": np.int32(0),
        "status": np.int32(RUNNING),
    }
    return jax.tree.map(np.array, TrainState(variables=variables, opt_state=opt_state, **counters))
