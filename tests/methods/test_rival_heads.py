"""Ridge regression and the transductive heads, against NumPy loops of their equations."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

import anyway_jax
from anyway_jax.runs.factories import BUILT_IN, find_factory

KEY = jax.random.key(0)
LABELS = np.array([0, 1, 2, 0, 2, 0])


def rows(count, width=8, seed=0):
    return np.random.default_rng(seed).random((count, width)).astype(np.float32) ** 3


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def means(x):
    return np.stack([x[label == LABELS].mean(0) for label in range(3)])


def distances(x, centres):
    return np.array([[np.sum((a - b) ** 2) for b in centres] for a in x])


def predicted(head, support, queries, mask=None):
    @jax.jit
    def run(support, queries):
        variables = head.init(KEY, anyway_jax.Spec(input_shape=queries.shape[1:]))
        return head.predict(variables, head.adapt(variables, KEY, support), queries, mask).log_probs

    return np.asarray(run(support, queries))


def agrees(head, oracle, width=8, atol=2e-3):
    examples, queries = rows(6, width), rows(9, width, seed=1)
    expected = log_softmax(oracle(examples.astype(float), queries.astype(float)), 1)
    found = predicted(head, anyway_jax.make_support(examples, LABELS), queries)
    np.testing.assert_allclose(found, expected, atol=atol)


@pytest.mark.parametrize(("width", "unit_length"), [(8, True), (3, False)])
def test_ridge_regression_in_both_of_its_forms(width, unit_length):
    def oracle(examples, queries):
        x, q = (np.c_[unit(z) if unit_length else z, np.ones(len(z))] for z in (examples, queries))
        x, y = x / np.sqrt(6), np.eye(3)[LABELS] / np.sqrt(6)
        return 4 * q @ x.T @ np.linalg.inv(x @ x.T + 0.1 * np.eye(6)) @ y

    agrees(anyway_jax.ridge_head(penalty=0.1, scale=4.0, unit_length=unit_length), oracle, width)


@pytest.mark.parametrize("alpha", [1.0, 2.0, 2.5])
def test_tim_descends_its_objective(alpha):
    def entropy(p):
        return -np.sum(p * np.log(p)) if alpha == 1 else (1 - np.sum(p**alpha)) / (alpha - 1)

    def oracle(examples, queries):
        examples, queries = unit(examples), unit(queries)

        def objective(w):
            fit = -log_softmax(-7.5 * distances(examples, w), 1)[np.arange(6), LABELS].mean()
            p = softmax(-7.5 * distances(queries, w), 1)
            return 0.3 * fit - entropy(p.mean(0)) + 0.5 * np.mean([entropy(one) for one in p])

        w, first, second = means(examples), 0, 0
        for step in range(1, 7):
            nudges = 1e-6 * np.eye(w.size).reshape(-1, *w.shape)
            slope = (
                np.reshape([objective(w + h) - objective(w - h) for h in nudges], w.shape) / 2e-6
            )
            first, second = 0.9 * first + 0.1 * slope, 0.999 * second + 0.001 * slope**2
            w = w - 0.02 * first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
        return -7.5 * distances(queries, w)

    weights = {"support_weight": 0.3, "confidence_weight": 0.5}
    agrees(anyway_jax.tim_head(alpha=alpha, steps=6, rate=0.02, **weights), oracle)


def test_pt_map_transports_the_queries_to_the_centres():
    def plan(queries, centres):
        p = np.exp(-4 * distances(queries, centres))
        for _ in range(1000):
            p *= 3 / p.sum(0)
            p /= p.sum(1, keepdims=True)
        return p

    def oracle(examples, queries):
        examples, queries = (unit((z + 1e-6) ** 0.5) for z in (examples, queries))
        examples, queries = (unit(z - z.mean(0)) for z in (examples, queries))
        centres = means(examples)
        for _ in range(20):
            p = plan(queries, centres)
            for k in range(3):
                own = examples[k == LABELS]
                target = (p[:, k] @ queries + own.sum(0)) / (p[:, k].sum() + len(own))
                centres[k] += 0.2 * (target - centres[k])
        return np.log(plan(queries, centres))

    agrees(anyway_jax.pt_map_head(scale=4.0), oracle)


def test_laplacian_shot_lets_the_two_nearest_queries_vote():
    def oracle(examples, queries):
        centre = np.concatenate([examples, queries]).mean(0)
        examples, queries = examples - centre, queries - centre
        a = distances(unit(queries), means(unit(examples)))
        nearest = np.argsort(distances(unit(queries), unit(queries)), 1)[:, 1:3]
        y = softmax(-a, 1)
        for _ in range(20):
            y = np.array([softmax(-a[i] + 0.7 * y[nearest[i]].sum(0)) for i in range(len(a))])
        return np.log(y)

    agrees(anyway_jax.laplacian_shot_head(), oracle)


@pytest.mark.parametrize("name", BUILT_IN["head"])
def test_a_class_without_examples_changes_nothing(name):
    head, queries = find_factory("eval.head", name)(), rows(9, seed=1)
    support = anyway_jax.make_support(rows(6), LABELS)
    padded = np.exp(predicted(head, dataclasses.replace(support, way=5), queries))
    expected = np.pad(np.exp(predicted(head, support, queries)), ((0, 0), (0, 2)))
    np.testing.assert_allclose(padded, expected, atol=1e-4)
