"""Counts the bytes and operations of one MAML gradient at 84×84 on the accelerators' two paths.

The counts are XLA's, after fusion on whatever platform runs this. No accelerator is needed.
"""

import jax
import numpy as np
from speed_cases import WAY

import anyway_jax


def cost(path: str) -> dict[str, float]:
    learner, shape = anyway_jax.maml(anyway_jax.Conv4(path=path)), (84, 84, 3)
    key, labels = jax.random.key(0), np.arange(16 * WAY) % WAY
    images = np.zeros((len(labels), *shape), np.float32)
    support = anyway_jax.make_support(images[:WAY], labels[:WAY])
    episode = anyway_jax.make_episode(support, images[WAY:], labels[WAY:])
    variables = jax.eval_shape(lambda: learner.init(key, anyway_jax.Spec(input_shape=shape)))
    gradient = jax.jit(jax.grad(learner.loss, has_aux=True))
    program = gradient.lower(variables, key, episode).compile()
    counts = program.cost_analysis()
    return {
        "GB moved": counts["bytes accessed"] / 1e9,
        "GFLOP": counts["flops"] / 1e9,
        "GB held": program.memory_analysis().temp_size_in_bytes / 1e9,
    }


if __name__ == "__main__":
    for name in ("native", "direct"):
        print(name, *(f"{value:.2f} {unit}" for unit, value in cost(name).items()), sep=" | ")
