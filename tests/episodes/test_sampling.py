import collections
import functools
import itertools
import operator

import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import pytest

import anyway_jax
from anyway_jax.augmentations import chain, flip, shift, warp
from anyway_jax.episodes.drawing import draw_distinct
from anyway_jax.episodes.sampling import mix

KEY = jax.random.key(0)


def numbered_pool(sizes, groups=None, **options):
    """Each example is (its class, its own number), in shuffled order."""
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    examples = np.stack([labels, np.arange(len(labels))], axis=1).astype(np.float32)
    superclasses = None if groups is None else np.asarray(groups)[labels]
    return anyway_jax.make_pool(examples, labels, superclasses=superclasses, **options)


def many(pool, count, **shape):
    draw = jax.vmap(functools.partial(anyway_jax.sample_episode, pool=pool, **shape))
    return jax.tree.map(np.asarray, draw(jax.random.split(KEY, count)))


def everything(episodes):
    return np.concatenate(
        [episodes.support.examples, episodes.queries, episodes.support.unlabelled], axis=1
    ).astype(int)


def all_distinct(rows):
    return np.all(np.diff(np.sort(rows, axis=1), axis=1) != 0)


draw_four = jax.jit(lambda seed, size: draw_distinct(jax.random.key(seed), size, 4))


@hypothesis.given(st.integers(0, 2**31 - 1), st.integers(4, 9) | st.integers(4, 2**31 - 1))
def test_draws_are_distinct_and_in_range(seed, size):
    drawn = draw_four(seed, size).tolist()
    assert len(set(drawn)) == 4
    assert all(0 <= value < size for value in drawn)


def test_every_ordering_is_equally_likely():
    counts = collections.Counter(map(tuple, draw_distinct(KEY, np.full(24_000, 4), 3).tolist()))
    assert set(counts) == set(itertools.permutations(range(4), 3))
    assert all(abs(count - 1000) < 120 for count in counts.values())


def test_episodes_from_classes_of_unequal_size():
    sizes = (5, 40, 6, 9, 5, 17)
    episodes = many(numbered_pool(sizes), 3000, way=3, shot=2, queries=3)
    for examples, labels in (
        (episodes.support.examples, episodes.support.labels),
        (episodes.queries, episodes.query_labels),
    ):
        np.testing.assert_array_equal(
            examples[..., 0], np.take_along_axis(episodes.class_ids, labels, 1)
        )
    assert all_distinct(episodes.class_ids)
    assert all_distinct(everything(episodes)[..., 1])
    assert len(np.unique(episodes.support.examples[..., 1])) == sum(sizes)
    for label in range(3):  # Labels do not follow class order or class size.
        np.testing.assert_allclose(
            np.bincount(episodes.class_ids[:, label]) / 3000, 1 / 6, atol=0.025
        )


@pytest.mark.parametrize("fraction", [0.4, 1.0])
def test_unlabelled_examples_and_distractors(fraction):
    pool = numbered_pool([20] * 7, labelled_fraction=fraction)
    episodes = many(pool, 400, way=3, shot=1, queries=7, unlabelled=5, distractors=2)
    assert all_distinct(everything(episodes)[..., 1])
    classes = episodes.support.unlabelled[..., 0].reshape(400, 5, 5)
    assert np.all(classes == classes[..., :1])
    assert all_distinct(classes[..., 0])
    np.testing.assert_array_equal(classes[:, :3, 0], episodes.class_ids)
    labelled = {*episodes.support.examples[..., 1].flat, *episodes.queries[..., 1].flat}
    assert len(labelled) == 7 * 20 * fraction
    assert labelled.isdisjoint(episodes.support.unlabelled[..., 1].flat) == (fraction < 1)


@pytest.mark.parametrize("balanced", [True, False])
def test_superclass_episodes(balanced):
    groups = np.repeat([2, 0, 3, 1], [3, 9, 4, 6])
    episodes = many(
        numbered_pool([4] * 22, groups),
        500,
        way=3,
        shot=1,
        queries=2,
        subclasses=3,
        balanced=balanced,
    )
    classes = episodes.support.examples[..., 0].astype(int)
    assert all_distinct(classes)
    assert all_distinct(everything(episodes)[..., 1])
    assert len(np.unique(classes)) == 22
    np.testing.assert_array_equal(
        groups[classes], np.take_along_axis(episodes.class_ids, episodes.support.labels, 1)
    )
    np.testing.assert_array_equal(episodes.queries[..., 0], np.repeat(classes, 2, axis=1))
    shots = {int(n) for labels in episodes.support.labels for n in np.bincount(labels, minlength=3)}
    assert shots == {3} if balanced else min(shots) == 1 and max(shots) > 4


@pytest.mark.slow
def test_mixup_blends_two_tasks_label_by_label():
    pool, shape = numbered_pool([6] * 9), {"way": 3, "shot": 1, "queries": 2}
    plain, mixed = many(pool, 2000, **shape), many(pool, 2000, mixup=0.5, **shape)
    ratio = mixed.mix_ratio[:, None]
    blend = ratio * mixed.class_ids + (1 - ratio) * mixed.partner_ids
    np.testing.assert_allclose(mixed.support.examples[..., 0], blend, atol=1e-5)
    np.testing.assert_allclose(mixed.queries[..., 0], np.repeat(blend, 2, axis=1), atol=1e-5)
    np.testing.assert_array_equal(mixed.class_ids, plain.class_ids)
    np.testing.assert_array_equal(mixed.query_labels, plain.query_labels)
    assert np.mean(mixed.partner_ids != mixed.class_ids) > 0.8
    assert ratio.var() == pytest.approx(1 / 8, abs=0.01)  # That of Beta(1/2, 1/2).

    unmixed = mix(plain, mixed, np.float32(1))
    np.testing.assert_array_equal(unmixed.support.examples, plain.support.examples)
    np.testing.assert_array_equal(unmixed.queries, plain.queries)


def test_crops_and_flips_cover_every_shift_and_nothing_else():
    image = np.arange(25, dtype=np.float32).reshape(5, 5)
    padded = np.pad(image, 1, mode="reflect")
    windows = [padded[y : y + 5, x : x + 5] for y in range(3) for x in range(3)]
    expected = {view.tobytes() for window in windows for view in (window, window[:, ::-1])}
    batch = np.tile(image[None, ..., None], (400, 1, 1, 1))
    found = jax.jit(chain(shift(1), flip()))(KEY, batch)
    assert {view.tobytes() for view in np.asarray(found)} == expected


def test_pixels_stay_bytes_in_the_pool_and_are_scaled_in_the_episode():
    pool = anyway_jax.make_pool(np.full((4, 3, 3, 1), 51, np.uint8), ["é", "é", "10", "10"])
    episode = anyway_jax.sample_episode(KEY, pool, way=2, shot=1, queries=1, crop=1, flip=True)
    assert pool.examples.dtype == np.uint8
    np.testing.assert_allclose(episode.queries, 0.2)


def test_cost_does_not_grow_with_the_data_set():
    def cost(size):
        draw = jax.jit(functools.partial(anyway_jax.sample_episode, way=5, shot=1, queries=4))
        program = draw.lower(KEY, numbered_pool([size] * size)).compile()
        return program.cost_analysis()["flops"], program.memory_analysis().temp_size_in_bytes

    assert cost(500) == pytest.approx(cost(10), rel=0.1)


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [
        ({}, {"way": 2}, r"needs 4 images \(1 support \+ 3 query\).* '1' has 1, '2' has 3\."),
        ({}, {"way": 4}, "4-way episode needs 4 classes, but the data has 3"),
        ({}, {"way": 2, "unlabelled": 1, "distractors": 2}, "needs 4 classes"),
        ({}, {"way": 2, "distractors": 1}, "set unlabelled too"),
        ({}, {"way": 0}, "way must be at least 1"),
        ({}, {"way": 2, "subclasses": 2}, "no super-classes"),
        ({"groups": [0, 0, 1]}, {"way": 2, "subclasses": 2}, "Super-class '1' .* has 1 classes"),
        ({"labelled_fraction": 0.4}, {"way": 2}, "4 labelled images.* '1' has 0"),
    ],
)
def test_an_impossible_episode_names_its_cause(options, shape, message):
    with pytest.raises(anyway_jax.InputError, match=message):
        anyway_jax.sample_episode(
            KEY, numbered_pool((40, 1, 3), **options), shot=1, queries=3, **shape
        )


def test_a_warp_is_affine_within_its_strength_and_the_same_in_every_colour():
    # Bilinear reading is exact on a ramp, so these two colours return where each pixel came from.
    y, x = np.meshgrid(np.linspace(-1, 1, 9), np.linspace(-1, 1, 13), indexing="ij")
    ramps = np.stack([y, x], -1).astype(np.float32)
    warped = np.asarray(warp(0.1)(KEY, np.tile(ramps, (200, 1, 1, 1))))
    inner = (slice(2, -2), slice(3, -3))
    places = np.c_[ramps[inner].reshape(-1, 2), np.ones(35)]
    moves = np.stack([(one - ramps)[inner].reshape(-1, 2) for one in warped])
    changes = np.linalg.pinv(places) @ moves
    np.testing.assert_allclose(places @ changes, moves, atol=1e-5)
    np.testing.assert_allclose(changes.max(0), 0.1, atol=0.005)
    np.testing.assert_allclose(changes.min(0), -0.1, atol=0.005)
    assert np.abs(warped).max() <= 1 + 1e-6


@pytest.mark.slow
def test_a_warp_keeps_edges_sharp_and_pixels_in_range():
    strokes = anyway_jax.datasets.load_split("glyphs", "val").images[:50] / np.float32(255)
    warped = np.asarray(warp(0.1)(KEY, strokes))
    energy = [np.mean(np.diff(images, axis=1) ** 2) for images in (warped, strokes)]
    assert energy[0] == pytest.approx(energy[1], rel=0.15)
    assert warped.min() == strokes.min() and warped.max() == strokes.max()
    np.testing.assert_allclose(warp(1e-6)(KEY, strokes), strokes, atol=1e-3)


@pytest.mark.slow
def test_half_of_the_episodes_are_mirrored_whole_and_lose_their_class_ids():
    images = np.random.default_rng(0).random((12, 3, 4, 1), np.float32)
    pool = anyway_jax.make_pool(images, np.arange(12) % 3)
    draw = functools.partial(
        anyway_jax.sample_episode, pool=pool, way=2, shot=1, queries=1, unlabelled=1, mixup=0.5
    )
    keys = jax.random.split(KEY, 200)
    plain, changed = jax.vmap(draw)(keys), jax.vmap(functools.partial(draw, mirror=True))(keys)
    mirrored = np.asarray(changed.class_ids[:, 0] < 0)
    assert 80 < mirrored.sum() < 120
    for part in ("support.examples", "support.unlabelled", "queries"):
        before, after = map(operator.attrgetter(part), (plain, changed))
        np.testing.assert_allclose(after[mirrored], before[mirrored][..., ::-1, :], atol=1e-6)
        np.testing.assert_allclose(after[~mirrored], before[~mirrored], atol=1e-6)
    for part in ("class_ids", "partner_ids"):
        expected = np.where(mirrored[:, None], -1, getattr(plain, part))
        np.testing.assert_array_equal(getattr(changed, part), expected)
    with pytest.raises(anyway_jax.InputError, match="Mirrors need"):
        draw(KEY, pool=anyway_jax.make_pool(images[:, 0, 0], np.arange(12) % 3), mirror=True)


def test_an_episode_is_warped_image_by_image_and_keeps_its_labels():
    image = np.arange(36, dtype=np.uint8).reshape(6, 6, 1)
    pool = anyway_jax.make_pool(np.tile(image, (4, 1, 1, 1)), [0, 0, 1, 1])
    draw = functools.partial(anyway_jax.sample_episode, KEY, pool, way=2, shot=1, queries=1)
    plain, warped = draw(), draw(warp=0.2)
    images = np.concatenate([warped.support.examples, warped.queries, plain.queries[:1]])
    assert len({one.tobytes() for one in images}) == 5
    np.testing.assert_array_equal(warped.class_ids, plain.class_ids)
    with pytest.raises(anyway_jax.InputError, match="warp must be"):
        draw(warp=15)
