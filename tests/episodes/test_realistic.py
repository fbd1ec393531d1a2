"""Meta-Dataset's episodes and imbalanced queries, against NumPy loops of their rules."""

import dataclasses
import functools
import math

import jax
import numpy as np
import pytest
from scipy import stats

import anyway_jax
from anyway_jax import InputError
from anyway_jax.episodes.drawing import apportion
from anyway_jax.episodes.meta_dataset import MetaDataset

KEYS = jax.random.split(jax.random.key(0), 600)
SIZES = np.array([3, 8, 30, 30, 40, 150, 25, 21, 60, 22, 33, 90, 24, 300])
LABELS = np.repeat(np.arange(len(SIZES)), SIZES)


def numbered(labels=LABELS, **options):
    """A pool whose examples are their own row numbers."""
    return anyway_jax.make_pool(np.arange(len(labels), dtype="f")[:, None], labels, **options)


def drawn(source, pool):
    """The source's episodes for KEYS, each in the shape that it chose."""
    chosen = np.asarray(jax.vmap(source.choose)(KEYS))
    for position, shape in enumerate(source.shapes):
        draw = jax.jit(jax.vmap(functools.partial(source.draw, pool=pool, room=shape)))
        stack = jax.device_get(draw(jax.vmap(jax.random.fold_in, (0, None))(KEYS, 1)))
        for number in np.flatnonzero(chosen == position):
            yield jax.tree.map(lambda x, number=number: x[number], stack)


def test_the_sizes_follow_the_papers_formulas():
    real = np.arange(len(SIZES)) >= 2
    shots, queries = jax.jit(jax.vmap(lambda key: MetaDataset().draw_sizes(key, SIZES, real)))(KEYS)
    draws = np.asarray(
        jax.vmap(lambda key: jax.random.uniform(key, (1 + len(SIZES),)))(KEYS), float
    )
    sizes, wrong = SIZES[2:], 0
    for found, (beta, _, _, *uniform) in zip(np.asarray(shots), draws, strict=True):
        q = min(10, *(n // 2 for n in sizes))
        budget = min(500, sum(math.floor(beta * min(100, n - q) + 1) for n in sizes))
        shares = sizes * np.exp(np.interp(uniform, (0, 1), np.log([0.5, 2])))
        expected = np.minimum(
            np.floor(shares / shares.sum() * (budget - len(sizes))) + 1, sizes - q
        )
        wrong += found.tolist() != [0, 0, *expected]
    assert wrong == 0 and set(queries.tolist()) == {10}


@pytest.mark.slow
def test_episodes_have_a_uniform_way_and_use_no_image_twice():
    pool, ways, totals = numbered(), [], []
    source = anyway_jax.meta_dataset_source(pool)
    for episode in drawn(source, pool):
        support, ids = episode.support, episode.class_ids
        way = int(np.sum(ids >= 0))
        rows = np.r_[support.examples[support.mask], episode.queries[episode.query_mask]]
        labels = np.r_[support.labels[support.mask], episode.query_labels[episode.query_mask]]
        assert len(set(ids[:way])) == way and len(np.unique(rows)) == len(rows)
        assert LABELS[rows[:, 0].astype(int)].tolist() == ids[labels].tolist()
        assert set(support.labels[support.mask]) == set(range(way))
        each = min(10, SIZES[ids[:way]].min() // 2)
        assert np.bincount(episode.query_labels[episode.query_mask]).tolist() == [each] * way
        ways.append(way)
        totals.append(support.mask.sum())
    assert stats.chisquare(np.bincount(ways, minlength=15)[5:]).pvalue > 0.01
    assert min(ways) == 5 and min(totals) < 20 and 400 < max(totals) <= 500


def test_an_episode_can_keep_to_one_superclass_that_is_large_enough():
    groups = np.array([0] * 2 + [1] * 5 + [2] * 7)
    pool = numbered(superclasses=groups[LABELS])
    source = anyway_jax.meta_dataset_source(pool, within_superclass=True, most_support=50)
    used = [set(groups[one.class_ids[one.class_ids >= 0]]) for one in drawn(source, pool)]
    assert used.count({1}) + used.count({2}) == len(KEYS)
    assert used.count({1}) == pytest.approx(300, abs=40)


def test_too_few_classes_or_images_are_refused_by_name():
    with pytest.raises(InputError, match="need 5 classes, but the data has 4"):
        anyway_jax.meta_dataset_source(numbered(np.arange(20) % 4))
    with pytest.raises(InputError, match=r"'5' has 1\. .*data\.min_images=2"):
        anyway_jax.meta_dataset_source(numbered(np.r_[np.arange(20) % 5, 5]))


def test_shares_are_rounded_by_the_largest_remainders():
    shares = np.random.default_rng(0).dirichlet([2] * 5, 200).astype("f")
    places = jax.vmap(lambda one: apportion(one, 75, 75))(shares)
    for due, taken in zip(75 * shares.astype(float), np.asarray(places), strict=True):
        counts = np.round(due)
        while excess := np.sign(counts.sum() - 75):
            counts[np.argmax(excess * (counts - due))] -= excess
        assert np.bincount(taken // 75, minlength=5).tolist() == counts.tolist()


def test_a_class_gets_no_more_queries_than_it_can_spare():
    assert np.bincount(apportion(np.array([0.9, 0.1, 0.0]), 10, 5) // 5).tolist() == [5, 3, 2]


def test_imbalanced_queries_have_the_spread_of_their_distribution():
    labels = np.arange(800) // 100
    draw = functools.partial(anyway_jax.sample_episode, way=5, shot=2, queries=15, imbalance=2.0)
    episodes = jax.device_get(jax.vmap(draw, (0, None))(KEYS, numbered(labels)))
    counts = np.sum(episodes.query_labels[..., None] == np.arange(5), 1)
    assert counts.std() == pytest.approx(75 * stats.beta(2, 8).std(), rel=0.05)
    rows = np.concatenate([episodes.support.examples, episodes.queries], 1)[..., 0].astype(int)
    assert all(len(set(one)) == 85 for one in rows)
    owners = np.take_along_axis(episodes.class_ids, episodes.query_labels, 1)
    assert np.array_equal(labels[rows[:, 10:]], owners)
    with pytest.raises(InputError, match="imbalance"):
        dataclasses.replace(anyway_jax.EpisodeShape(way=1, shot=1, queries=1), imbalance=-1.0)
    with pytest.raises(InputError, match="imbalance must be finite"):
        anyway_jax.EpisodeShape(way=1, shot=1, queries=1, imbalance=np.inf)
