from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from anyway_jax import InputError, bande_head, protonet_head
from tests.clustering import oracles
from tests.methods.embedded import KEY, SPEC, assert_close, outcome, random_episode


def halving(step):
    return 0.5**step


def stepper(head):
    @jax.jit
    def step(variables, episode, index):
        task, _, loss, aux = outcome(head, variables, episode)
        return head.update(variables, aux.statistics, index), loss, task

    return lambda *inputs: jax.device_get(step(*inputs))


PROTONET = protonet_head(cumulative=True, schedule=halving)
STEP = stepper(PROTONET)


def sums_of(episode):
    support = episode.support
    return np.array([support.examples[support.labels == c].sum(0) for c in range(3)])


SHOTS = np.array([[3], [2], [1]])


@pytest.mark.parametrize(
    "head",
    [PROTONET, bande_head(threshold=np.inf, variance=1.0, cumulative=True, schedule=halving)],
)
def test_the_memory_counts_as_gamma_examples_in_training_and_never_in_a_test(head):
    step = STEP if head is PROTONET else stepper(head)
    first, second = random_episode(0, unlabelled=0), random_episode(1, unlabelled=0)
    variables, _, _ = step(head.init(KEY, SPEC), first, 0)
    memory = variables["state"]["memory"]
    assert memory["seen"].tolist() == [1, 0, 1, 0, 1]
    assert_close(memory["means"][[4, 0, 2]], sums_of(first) / SHOTS)

    variables, loss, task = step(variables, second, 1)
    means = (0.5 * sums_of(first) / SHOTS + sums_of(second)) / (0.5 + SHOTS)
    shares = [oracles.softmax([oracles.log_normal(x, m, 1) for m in means]) for x in second.queries]
    assert_close(loss, -np.mean(np.log(np.array(shares)[range(5), second.query_labels])))
    assert_close(variables["state"]["memory"]["means"][[4, 0, 2]], means)
    assert_close(task.means[:3], sums_of(second) / SHOTS)


def test_a_class_of_several_clusters_is_remembered_as_one():
    head, episode = bande_head(threshold=0.1, variance=0.1, cumulative=True), random_episode(0, 0)
    variables, _, task = stepper(head)(head.init(KEY, SPEC), episode, 0)
    assert np.sum(task.mask & (task.labels == 0)) > 1
    assert_close(variables["state"]["memory"]["means"][[4, 0, 2]], sums_of(episode) / SHOTS, 1e-2)
    assert variables["state"]["gamma"] == 1


@pytest.mark.parametrize(
    "changes",
    [{"class_ids": np.array([-1, -1, 5], np.int32)}, {"mix_ratio": np.float32(0.9)}],
    ids=["unknown classes", "mixup"],
)
def test_an_episode_without_identities_neither_reads_nor_writes(changes):
    fresh = PROTONET.init(KEY, SPEC)
    variables, _, _ = STEP(fresh, random_episode(0, unlabelled=0), 0)
    episode = replace(random_episode(1, unlabelled=0), **changes)
    after, loss, _ = STEP(variables, episode, 1)
    assert_close(after["state"]["memory"], variables["state"]["memory"], 0)
    assert loss == STEP(fresh, episode, 1)[1]


def test_gamma_stays_at_zero_through_a_warm_up():
    rates = jnp.array([0.0, 0.5, 1.0, 0.75, 0.25])
    head = protonet_head(cumulative=True, schedule=lambda step: rates[step])
    update = jax.jit(
        partial(head.update, statistics={"sums": np.zeros((5, 2)), "weights": np.zeros(5)})
    )
    variables, gammas = head.init(KEY, SPEC), []
    for step in range(4):
        variables = update(variables, step=step)
        gammas.append(float(variables["state"]["gamma"]))
    assert gammas == [0, 0, 0.25, 0.75]


def test_a_memory_needs_the_number_of_classes():
    with pytest.raises(InputError, match="number of training classes"):
        PROTONET.init(KEY, replace(SPEC, classes=0))


@pytest.mark.parametrize(
    "factory", [protonet_head, partial(bande_head, threshold=np.inf, variance=1.0)]
)
def test_the_printed_form_divides_by_n_plus_1_and_follows_the_rate(factory):
    forms = {"cumulative_mean": "printed", "cumulative_gamma": "printed"}
    head = factory(cumulative=True, schedule=halving, **forms)
    step, (first, second) = stepper(head), (random_episode(n, unlabelled=0) for n in (0, 1))
    variables, _, _ = step(head.init(KEY, SPEC), first, 1)
    variables["state"]["peak_rate"] = np.float32(1)
    variables["state"]["gamma"] = np.float32(0.25)
    after, loss, _ = step(variables, second, 2)
    assert after["state"]["gamma"] == 0.125
    means = (0.25 * sums_of(first) / SHOTS + sums_of(second)) / (SHOTS + 1)
    logits = -np.square(second.queries[:, None] - means[None]).sum(-1) / 2
    own = logits[np.arange(5), second.query_labels]
    assert_close(loss, np.mean(np.logaddexp.reduce(logits, 1) - own))
    with pytest.raises(InputError, match="no effect without cumulative"):
        factory(**forms)
