"""Pre-training's losses and the cosine head, against plain NumPy."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy.special import log_softmax

import anyway_jax
from tests import tiny

KEY, SPEC = jax.random.key(0), anyway_jax.Spec(input_shape=tiny.SHAPE, classes=5)
EPISODE = tiny.episode()
IMAGES = np.concatenate([EPISODE.support.examples, EPISODE.queries])
LABELS = np.concatenate([EPISODE.support.labels, EPISODE.query_labels])


class Pixels(nn.Module):
    def __call__(self, x, *, mask, train):
        return x.reshape(len(x), 16) - 0.4


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def mean_loss(logits, labels):
    return -log_softmax(logits, 1)[np.arange(len(labels)), labels].mean()


def head_and_loss(**settings):
    learner = anyway_jax.pretraining(Pixels(), scale=4.0, **settings)

    @jax.jit
    def run():
        variables = learner.init(KEY, SPEC)
        return variables["params"]["head"], learner.loss(variables, KEY, EPISODE)[0]

    return jax.device_get(run())


def test_the_cosine_classifier():
    head, loss = head_and_loss()
    logits = 4 * unit(IMAGES.reshape(12, 16) - 0.4) @ unit(head["classifier"]["kernel"].T).T
    assert loss == pytest.approx(mean_loss(logits, LABELS), rel=1e-5)


def test_the_linear_classifier_with_rotations():
    head, loss = head_and_loss(loss="linear", rotation_weight=0.5)
    turns = np.array([0, 1, 0, 2, 0, 3] * 2)
    rows = np.stack(list(map(np.rot90, IMAGES, turns))).reshape(12, 16) - 0.4
    classes, angles = (
        rows @ head[n]["kernel"] + head[n]["bias"] for n in ("classifier", "rotation")
    )
    assert loss == pytest.approx(
        mean_loss(classes, LABELS) + mean_loss(angles, turns) / 2, rel=1e-5
    )


def test_the_neighbourhood_loss():
    rows, losses = unit(IMAGES.reshape(12, 16) - 0.4), []
    for i in range(12):
        kernels = {j: np.exp(4 * rows[i] @ rows[j]) for j in range(12) if j != i}
        own = sum(value for j, value in kernels.items() if LABELS[j] == LABELS[i])
        losses.append(-np.log(own / sum(kernels.values())))
    assert head_and_loss(loss="neighbourhood")[1] == pytest.approx(np.mean(losses), rel=1e-5)


@pytest.mark.parametrize("form", ["meta-baseline", "simpleshot"])
def test_the_cosine_head(form):
    examples, queries = np.random.default_rng(0).normal(size=(2, 6, 4))
    labels = np.array([0, 1, 1, 2, 2, 2])
    head = anyway_jax.cosine_head(scale=3.0, form=form)
    variables = head.init(KEY, SPEC)
    task = head.adapt(variables, KEY, anyway_jax.make_support(examples, labels))
    if form == "simpleshot":
        means = np.stack([unit(examples[labels == k]).mean(0) for k in range(3)])
        logits = -1.5 * np.square(unit(queries)[:, None] - means).sum(-1)
    else:
        logits = (
            3 * unit(queries) @ unit(np.stack([examples[labels == k].mean(0) for k in range(3)])).T
        )
    found = jax.jit(head.predict)(variables, task, queries).log_probs
    np.testing.assert_allclose(found, log_softmax(logits, 1), atol=1e-5)
