"""lda_head, looks_head and refined_head against scikit-learn and plain NumPy loops."""

from dataclasses import replace

import jax
import numpy as np
import pytest
import scipy.linalg
from scipy.special import log_softmax, softmax
from sklearn.covariance import shrunk_covariance
from sklearn.preprocessing import normalize

import anyway_jax as aj
from anyway_jax.clustering.points import evenly_spaced
from tests.methods.embedded import KEY, assert_close

LDA, CENTROID, LOOKS = aj.lda_head(), aj.lda_head(shrinkage=None), aj.looks_head()
FIXED = {"params": {}, "state": {}}
WIDTH = 48


def draws(kinds, seed, width=WIDTH, noise=0.5):
    """An embedding of each kind, as its centre with noise, at some length."""
    centres, random = np.random.default_rng(7).normal(size=(20, width)), np.random.default_rng(seed)
    rows = centres[kinds] + noise * random.normal(size=(len(kinds), width))
    return np.float32(rows * random.uniform(1, 3, (len(kinds), 1)))


def class_sums(rows, labels):
    return np.stack([rows[labels == label].sum(0) for label in np.unique(labels)])


@pytest.mark.parametrize("width", [5, WIDTH], ids=["more examples", "more dimensions"])
def test_lda_whitens_by_scikit_learns_shrunk_covariance(width):
    labels = np.repeat([0, 1, 2], [6, 4, 2])
    examples, queries = draws(labels, 0, width), draws(np.arange(6), 1, width)
    x = normalize(np.float64(examples))
    residuals = x - (class_sums(x, labels) / np.bincount(labels)[:, None])[labels]
    covariance = shrunk_covariance(residuals.T @ residuals, 2 / (1 + 2))
    root = scipy.linalg.fractional_matrix_power(covariance, -0.5)
    cosines = normalize(queries @ root) @ normalize(class_sums(normalize(x @ root), labels)).T
    task = LDA.adapt(FIXED, KEY, aj.make_support(examples, labels))
    assert_close(LDA.predict(FIXED, task, queries).log_probs, log_softmax(10 * cosines, 1))


def test_lda_with_one_example_a_class_is_the_cosine_head():
    support, queries = aj.make_support(draws([0, 1, 2], 0), [0, 1, 2]), draws(np.arange(6), 1)
    found = [
        head.predict(FIXED, head.adapt(FIXED, KEY, support), queries).log_probs
        for head in (LDA, aj.cosine_head())
    ]
    assert_close(*found)


def test_ldas_gradient_is_the_finite_difference():
    labels = np.repeat([0, 1, 2], [6, 4, 2])
    examples, step = draws(labels, 0, noise=2), draws(labels, 2) / 500
    episode = aj.make_episode(aj.make_support(examples, labels), draws(labels, 1, noise=2), labels)

    @jax.jit
    @jax.value_and_grad
    def loss(examples):
        support = replace(episode.support, examples=examples)
        return LDA.loss(FIXED, KEY, replace(episode, support=support))[0]

    difference = (loss(examples + step)[0] - loss(examples - step)[0]) / 2
    assert float(np.sum(loss(examples)[1] * step)) == pytest.approx(float(difference), rel=0.01)


@pytest.mark.slow
def test_a_burst_weighs_as_one_example_and_a_missing_class_adds_no_loss():
    examples = draws([0, 0, 1], 0)
    once = aj.make_support(examples, [0, 0, 1])
    often = aj.make_support(examples[[0, 0, 0, 1, 2]], [0, 0, 0, 0, 1])
    task = CENTROID.adapt(FIXED, KEY, often, bursts=np.array([0, 0, 0, 1, 2]))
    assert_close(task.means, CENTROID.adapt(FIXED, KEY, once).means)
    episode = aj.make_episode(once, examples, [0, 0, 1])
    lacking = replace(episode, support=replace(once, mask=np.array([True, True, False])))
    assert CENTROID.loss(FIXED, KEY, lacking)[0] == 0


KINDS = np.array([0, 3, 1, 0, 4, 2, 3, 1, 4, 2, 0, 1])
CLASS_OF_KIND = np.array([0, 1, 2, 0, 0])


@pytest.mark.slow
def test_each_look_gets_the_mean_direction_of_its_examples():
    labels, examples = CLASS_OF_KIND[KINDS], draws(KINDS, 0, noise=0.3)
    x, queries = normalize(examples), draws(np.arange(6), 1)
    cosines = normalize(queries) @ normalize(class_sums(x, KINDS)).T
    best = np.stack([cosines[:, c == CLASS_OF_KIND].max(1) for c in range(3)], 1)
    task = LOOKS.adapt(FIXED, KEY, aj.make_support(examples, labels))
    assert task.mask.sum() == 5
    assert_close(LOOKS.predict(FIXED, task, queries).log_probs, log_softmax(10 * best, 1))


@pytest.mark.slow
def test_looks_beyond_the_capacity_are_reported_and_found_by_growing():
    support = aj.make_support(draws(KINDS, 0, noise=0.3), CLASS_OF_KIND[KINDS])
    head = aj.refined_head(aj.looks_head(capacity=1))
    assert head.adapt(FIXED, KEY, support).overflow
    task = head.grow().adapt(FIXED, KEY, support)
    assert not task.overflow and task.mask.sum() == 5


def refined_by_loop(x, pile):
    """For one label in each class. The prototypes, and what each has adopted."""
    centre = np.concatenate([x, pile]).mean(0)
    x, pile = normalize(x - centre), normalize(pile - centre)
    means, adopted = x.copy(), np.zeros(len(x))
    for _ in range(2):
        references = (
            means if len(x) >= 3 else pile[np.array(evenly_spaced(np.ones(len(pile), bool), 8)[0])]
        )
        wrong = np.sort(pile @ references.T)[:, :-1]
        low, usual = np.quantile(wrong, [0.16, 0.5])
        none = max(usual + 6 * (usual - low), np.quantile(wrong[:, -1], 0.9))
        cosines = np.c_[pile @ means.T, np.full(len(pile), min(none, 1 - (1 - usual) / 4))]
        for label, shares in enumerate(softmax(30 * cosines / (1 - usual), 1).T[:-1]):
            pairs = np.outer(shares, shares) * (1 - np.eye(len(pile)))
            among = np.sum(pairs * (pile @ pile.T)) / pairs.sum()
            across = np.average(pile @ x[label], weights=shares)
            trust = np.interp((across - usual) / (among - usual), [0.5, 0.7], [0, 1])
            adopted[label] = trust * 5 * shares.sum() / (5 + shares.sum())
            moved = x[label] + adopted[label] * np.average(pile, 0, shares)
            means[label] = moved / np.linalg.norm(moved)
    return means, adopted


@pytest.mark.parametrize("way", [2, 4])
def test_refinement_is_that_of_a_plain_loop(way):
    examples, pile = draws(np.arange(way), 0), draws(np.repeat(np.arange(8), 8), 1)
    support = aj.make_support(examples, np.arange(way), unlabelled=pile)
    task = aj.refined_head(CENTROID).adapt(FIXED, KEY, support)
    expected = refined_by_loop(normalize(np.float64(examples)), normalize(np.float64(pile)))
    assert expected[1].max() > 2
    assert_close((task.means, task.adopted), expected, 1e-3)


def test_other_classes_and_padding_move_no_prototype():
    examples, pile = draws(np.arange(4), 0), draws(np.repeat(np.arange(10, 18), 8), 1)
    support = aj.make_support(examples, np.arange(4), unlabelled=pile)
    head = aj.refined_head(CENTROID)
    assert head.adapt(FIXED, KEY, support).adopted.max() < 0.05
    empty = replace(support, unlabelled_mask=np.zeros(len(pile), bool))
    assert_close(head.adapt(FIXED, KEY, empty).means, normalize(examples))


def test_a_sample_takes_the_same_real_rows_whatever_the_padding():
    rows, real = evenly_spaced(np.arange(30) % 3 == 1, 4)
    unpadded, _ = evenly_spaced(np.ones(10, bool), 4)
    assert rows[real].tolist() == np.arange(1, 30, 3)[unpadded[real]].tolist()
    assert len(set(np.array(evenly_spaced(np.ones(400, bool), 100)[0]) % 4)) == 4


def test_a_head_of_another_family_is_refused():
    support = aj.make_support(draws([0, 1], 0), [0, 1])
    with pytest.raises(aj.InputError, match="use soft_kmeans_head"):
        aj.refined_head(aj.cosine_head()).adapt(FIXED, KEY, support)
