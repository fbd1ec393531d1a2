from dataclasses import replace
from functools import partial

import jax
import numpy as np

from anyway_jax import protonet_head, soft_kmeans_head, with_semantic_memory
from tests.methods.embedded import KEY, SPEC, assert_close, gradients, padded, random_episode

PLAIN = soft_kmeans_head()
HEAD = with_semantic_memory(PLAIN, weight=0.3, rate=0.25)
IDS, PARTNERS = np.array([4, 0, 2], np.int32), np.array([1, 4, 3], np.int32)
MEANS = np.arange(10, dtype=np.float32).reshape(5, 2)


def remembering(seen):
    seen = np.array(seen, np.float32)
    memory = {"means": MEANS * seen[:, None], "seen": seen}
    return HEAD.init(KEY, SPEC) | {"state": {"semantic": memory}}


def prototypes(episode):
    support = episode.support
    return np.array([support.examples[support.labels == c].mean(0) for c in range(3)])


_loss, _update = jax.jit(HEAD.loss), jax.jit(HEAD.update)


def step(variables, *episodes):
    """The first episode's penalty, and the memory after one update on all of them."""
    reports = [jax.device_get(_loss(variables, KEY, padded(episode))[1]) for episode in episodes]
    statistics = jax.tree.map(lambda *terms: sum(terms), *[aux.statistics for aux in reports])
    memory = jax.device_get(_update(variables, statistics, 0))["state"]["semantic"]
    return reports[0].metrics["semantic_loss"], memory


def test_a_weight_of_zero_is_the_plain_method():
    assert with_semantic_memory(PLAIN, weight=0.0) is PLAIN
    assert protonet_head(semantic_weight=0.0).init(KEY, SPEC) == {"params": {}, "state": {}}


def test_seen_classes_are_penalised_and_averaged_and_new_ones_start_at_their_prototype():
    one, other = random_episode(0), random_episode(1)
    penalty, memory = step(remembering([1, 1, 0, 0, 1]), one, other)
    assert_close(penalty, np.mean((prototypes(one)[:2] - MEANS[[4, 0]]) ** 2))
    mean = (prototypes(one) + prototypes(other)) / 2
    assert_close(memory["means"][[4, 0]], 0.75 * MEANS[[4, 0]] + 0.25 * mean[:2])
    assert_close(memory["means"][[2, 1]], np.array([mean[2], MEANS[1]]))
    assert memory["seen"].tolist() == [1, 1, 1, 0, 1]


def test_the_penalty_pulls_on_the_labelled_examples_of_seen_classes_and_nothing_else():
    episode, variables = random_episode(), remembering([1, 1, 0, 0, 1])
    value, found = jax.device_get(jax.jit(partial(gradients, HEAD))(variables, episode))
    plain_value, plain = jax.jit(partial(gradients, PLAIN))(variables, episode)
    differences = prototypes(episode) - MEANS[IDS]
    assert_close(value - plain_value, 0.3 * np.mean(differences[:2] ** 2))
    per_example = 0.3 * 2 * differences / 4 * np.array([[1 / 3], [1 / 2], [0]])
    assert_close(found.pop("examples") - plain.pop("examples"), per_example[episode.support.labels])
    assert_close(found, plain, 1e-6)
    assert not any(leaf.any() for leaf in jax.tree.leaves(found["state"]))


def test_under_mixup_the_target_is_the_blend_and_each_memory_moves_by_its_share():
    episode = replace(random_episode(), partner_ids=PARTNERS, mix_ratio=np.float32(0.75))
    penalty, memory = step(remembering([1, 1, 1, 1, 1]), episode)
    differences = prototypes(episode) - 0.75 * MEANS[IDS] - 0.25 * MEANS[PARTNERS]
    expected = MEANS.copy()
    expected[IDS] += 0.25 * 0.75 * differences
    expected[PARTNERS] += 0.25 * 0.25 * differences
    assert_close((penalty, memory["means"]), (np.mean(differences**2), expected))


def test_the_memory_fills_even_if_every_episode_is_mixed():
    episode = replace(random_episode(), partner_ids=PARTNERS, mix_ratio=np.float32(0.25))
    penalty, memory = step(remembering([0] * 5), episode)
    assert penalty == 0 and memory["seen"].tolist() == [0, 1, 0, 1, 1]
    assert_close(memory["means"][PARTNERS], prototypes(episode))


def test_a_ratio_of_one_is_the_unmixed_episode():
    episode, variables = random_episode(), remembering([1, 0, 0, 0, 1])
    mixed = replace(episode, partner_ids=PARTNERS)
    assert_close(step(variables, mixed), step(variables, episode), 0)


def test_classes_without_an_id_are_left_out():
    nobody, variables = np.full(3, -1, np.int32), remembering([1, 0, 0, 0, 1])
    penalty, memory = step(
        variables, replace(random_episode(), class_ids=nobody, partner_ids=nobody)
    )
    assert penalty == 0
    assert_close(memory, variables["state"]["semantic"], 0)
