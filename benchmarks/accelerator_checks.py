"""Every learner on a device, against the CPU: its loss, its gradient and its predictions."""

from typing import Any

import jax
import numpy as np

import anyway_jax
from anyway_jax.runs.factories import BUILT_IN, find_factory

SHAPE = (16, 16, 3)
SETTINGS: dict[str, dict[str, Any]] = {
    "maml": {"outputs": 9, "inner_steps": 2, "inner_rate": 0.01},
    "reptile": {"inner_steps": 2},
    "graph_network": {"outputs": 4, "layers": 1, "growth": 4, "edge_width": 4},
    "memory_network": {"slots": 8},
}
LEARNERS = tuple(BUILT_IN["learner"])
TOLERANCE = 5e-3
"""Of the largest value, with products in full float32."""


def small_learner(name: str, path: str) -> anyway_jax.Learner:
    """A built-in learner on a narrow Conv4 that takes the given convolution path."""
    encoder = anyway_jax.Conv4(channels=8, blocks=2, path=path, pool="mean")
    factory, settings = find_factory("learner", name), SETTINGS.get(name, {})
    if name in BUILT_IN["head"]:
        return anyway_jax.metric_learner(encoder, factory(**settings))
    return factory(encoder, **settings)


def small_pool() -> anyway_jax.Pool:
    """Eight classes of ten noisy images."""
    random, labels = np.random.default_rng(0), np.arange(80) // 10
    images = random.random((8, 1, 1, 3))[labels] + random.random((80, *SHAPE))
    return anyway_jax.make_pool((127 * images).astype(np.uint8), labels)


def compare(name: str, device: Any) -> dict[str, Any]:
    """The largest differences from the CPU, in full float32 and at the device's usual precision."""
    cpu, key = jax.devices("cpu")[0], jax.random.key(0)
    with jax.default_device(cpu):
        spec = anyway_jax.Spec(input_shape=SHAPE, classes=8)
        variables = jax.jit(small_learner(name, "matmul").init, static_argnums=1)(key, spec)
        sizes = {"way": 3, "shot": 2, "queries": 2, "unlabelled": 1, "distractors": 1}
        inputs = jax.device_get((variables, anyway_jax.sample_episode(key, small_pool(), **sizes)))
    expected = _outputs(small_learner(name, "matmul"), inputs, cpu, "highest")
    precisions = ("highest",) if device.platform == "cpu" else ("highest", "default")
    found: dict[str, Any] = {}
    for precision in precisions:
        outputs = _outputs(small_learner(name, "direct"), inputs, device, precision)
        found[precision] = {part: _difference(outputs[part], expected[part]) for part in expected}
    return found | {"passed": all(value <= TOLERANCE for value in found["highest"].values())}


def _outputs(learner: anyway_jax.Learner, inputs: Any, device: Any, precision: str) -> Any:
    @jax.jit
    def run(variables: Any, episode: anyway_jax.Episode) -> dict[str, Any]:
        key = jax.random.key(1)
        (loss, _), gradient = jax.value_and_grad(
            lambda params: learner.loss({**variables, "params": params}, key, episode), has_aux=True
        )(variables["params"])
        task = learner.adapt(variables, key, episode.support)
        scores = learner.predict(variables, task, episode.queries).log_probs
        return {"loss": loss, "gradient": gradient, "probabilities": jax.numpy.exp(scores)}

    with jax.default_matmul_precision(precision):
        return jax.device_get(run(*jax.device_put(inputs, device)))


def _difference(found: Any, expected: Any) -> float:
    ours, theirs = (np.hstack([x.ravel() for x in jax.tree.leaves(t)]) for t in (found, expected))
    return float(np.abs(ours - theirs).max() / max(np.abs(theirs).max(), 1e-6))
