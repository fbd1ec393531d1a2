"""MAML's loss and meta-gradient, against PyTorch's own layers and autograd."""

import jax
import numpy as np
import pytest

from anyway_jax import Conv4, Spec, make_episode, make_support, maml
from anyway_jax.methods.maml import draw_assignments

torch = pytest.importorskip("torch")

WAY, BLOCKS, RATE, SHAPE = 3, 2, 0.1, (10, 9, 3)


def torch_logits(weights, images):
    x = torch.tensor(images, dtype=torch.float64).permute(0, 3, 1, 2)
    layers, encoder = torch.nn.functional, weights["encoder"]
    for block in range(BLOCKS):
        conv, norm = encoder[f"conv_{block}"], encoder[f"norm_{block}"]
        x = layers.conv2d(x, conv["kernel"].permute(3, 2, 0, 1), conv["bias"], padding=1)
        x = layers.batch_norm(x, None, None, norm["scale"], norm["bias"], training=True)
        x = layers.max_pool2d(layers.relu(x), 2)
    return x.permute(0, 2, 3, 1).flatten(1) @ weights["head"]["kernel"] + weights["head"]["bias"]


def torch_maml(params, support, queries, assignments, steps):
    """The paper's Algorithm 1: the whole head is adapted, on the sum of the assignments' losses."""
    leaves, structure = jax.tree.flatten(params)
    start = [torch.tensor(leaf, dtype=torch.float64, requires_grad=True) for leaf in leaves]

    def loss(weights, images, labels):
        logits = torch_logits(structure.unflatten(weights), images)
        return sum(
            torch.nn.functional.cross_entropy(logits[:, columns], torch.tensor(labels))
            for columns in assignments
        )

    weights = start
    for _ in range(steps):
        gradients = torch.autograd.grad(loss(weights, *support), weights, create_graph=True)
        weights = [w - RATE * g for w, g in zip(weights, gradients, strict=True)]
    value = loss(weights, *queries)
    return value.item(), structure.unflatten(g.numpy() for g in torch.autograd.grad(value, start))


@pytest.mark.parametrize(
    ("outputs", "steps"), [pytest.param(WAY, 2, id="fixed way"), pytest.param(10, 1, id="any way")]
)
def test_loss_and_meta_gradient_agree_with_pytorch(outputs, steps):
    encoder, key = Conv4(channels=6, blocks=BLOCKS), jax.random.key(0)
    learner = maml(encoder, outputs=outputs, inner_steps=steps, inner_rate=RATE, reduction="sum")
    rng = np.random.default_rng(0)
    variables = jax.tree.map(
        lambda leaf: rng.normal(0, 0.5, leaf.shape).astype(np.float32),
        jax.eval_shape(lambda: learner.init(key, Spec(input_shape=SHAPE))),
    )
    support, queries = (
        (rng.random((count, *SHAPE), np.float32), np.arange(count) % WAY) for count in (6, 9)
    )
    episode = make_episode(make_support(*support), *queries)

    def loss(params):
        return learner.loss({**variables, "params": params}, key, episode)[0]

    value, gradient = jax.jit(jax.value_and_grad(loss))(variables["params"])
    assignments = draw_assignments(key, outputs, WAY, (outputs // WAY, WAY)).outputs.tolist()
    expected, expected_gradient = torch_maml(
        variables["params"], support, queries, assignments, steps
    )
    assert value == pytest.approx(expected, rel=1e-5)
    largest = max(np.abs(leaf).max() for leaf in jax.tree.leaves(expected_gradient))
    jax.tree.map(
        lambda ours, theirs: np.testing.assert_allclose(ours, theirs, atol=2e-5 * largest),
        gradient,
        expected_gradient,
    )
