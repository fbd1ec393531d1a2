import jax
import numpy as np
import pytest
from PIL import Image

import anyway_jax
from anyway_jax import EpisodeShape, InputError, augmentations
from anyway_jax.episodes.drawing import draw_episode
from anyway_jax.episodes.sampling import Augmenting
from anyway_jax.episodes.sources import uniform_source
from anyway_jax.training.curriculum import Curriculum

KEY = jax.random.key(0)
IMAGES = np.random.default_rng(0).uniform(0.3, 0.6, (200, 12, 20, 3)).astype(np.float32)


@pytest.mark.parametrize("size", [7, 30])
def test_resizing_is_pillows_bicubic(size):
    found = augmentations.resize(size)(KEY, IMAGES[:1])
    for colour in range(3):
        expected = Image.fromarray(IMAGES[0, ..., colour]).resize((size, size), Image.BICUBIC)
        np.testing.assert_allclose(found[0, ..., colour], expected, atol=1e-5)


def test_resized_crops_are_windows_of_the_stated_areas_and_aspects():
    ramps = np.stack(np.meshgrid(*[(np.arange(64) + 0.5) / 64] * 2, indexing="ij"), -1)
    images = np.broadcast_to(ramps.astype(np.float32), (400, 64, 64, 2))
    crops = np.asarray(augmentations.resized_crop(0.3, 16)(KEY, images))
    # Each pixel holds its own place, so a crop's slope tells its extent.
    extents = 2 * (crops[:, 12, 12] - crops[:, 4, 4])
    starts = crops[:, 4, 4] - extents * 4.5 / 16
    areas, aspects = extents.prod(1), extents[:, 0] / extents[:, 1]
    assert 0.295 < areas.min() < 0.32 and 0.93 < areas.max() < 1.005
    assert 0.74 < aspects.min() < 0.78 and 1.28 < aspects.max() < 1.35
    assert -0.005 < starts.min() < 0.01 and 0.99 < (starts + extents).max() < 1.005
    assert starts.max() > 0.35


def test_colour_jitter_scales_brightness_contrast_and_saturation_within_its_strength():
    changed = np.asarray(augmentations.colour_jitter(0.2)(KEY, IMAGES))

    def measures(images):
        grey = images @ np.array([0.299, 0.587, 0.114])
        colour = (images - grey[..., None]).std((1, 2, 3))
        mean, spread = grey.mean((1, 2)), grey.std((1, 2))
        return np.stack([mean, spread / mean, colour / spread])

    factors = measures(changed) / measures(IMAGES)
    np.testing.assert_allclose(factors.min(1), 0.81, atol=0.011)
    np.testing.assert_allclose(factors.max(1), 1.19, atol=0.011)
    assert np.abs(np.corrcoef(factors) - np.eye(3)).max() < 0.25


def test_a_chain_of_own_and_built_in_parts_reaches_every_image_of_an_episode():
    pool = anyway_jax.make_pool(IMAGES, np.arange(200) % 5)
    own = augmentations.chain(augmentations.resize(4), lambda key, images: images + 10)
    episode = anyway_jax.sample_episode(
        KEY, pool, way=2, shot=1, queries=2, unlabelled=1, augment=own
    )
    for images in (episode.support.examples, episode.support.unlabelled, episode.queries):
        assert images.shape[1:] == (4, 4, 3) and images.min() > 10


def test_mistakes_are_named():
    with pytest.raises(InputError, match="as many images as it gets"):
        augmentations.chain(lambda key, images: images[0])(KEY, IMAGES)
    with pytest.raises(InputError, match=r"floats in \[0, 1\], not uint8"):
        augmentations.colour_jitter(0.1)(KEY, IMAGES.astype(np.uint8))
    with pytest.raises(InputError, match="smallest area"):
        augmentations.resized_crop(0)


def test_a_plain_batch_draws_each_labelled_example_equally_often_and_once_at_most():
    labels = np.array([2, 0, 0, 1, 2, 2, 2, 2, 2, 1, 1, 1])
    pool = anyway_jax.make_pool(np.arange(12.0)[:, None], labels, labelled_fraction=0.5)
    shape = EpisodeShape(way=1, shot=1, queries=1, batch=3)
    batches = jax.vmap(lambda key: draw_episode(key, pool, shape))(jax.random.split(KEY, 2000))
    rows = np.asarray(batches.queries[..., 0], int)
    assert np.array_equal(batches.query_labels, labels[rows])
    assert np.all(np.diff(np.sort(rows), axis=1) > 0)
    counts = np.bincount(rows.ravel(), minlength=12)
    assert np.bincount(labels[counts > 0]).tolist() == [1, 2, 3]
    np.testing.assert_allclose(counts[counts > 0], 1000, atol=80)


def test_stages_follow_each_other_at_every_way():
    small, medium = (Augmenting(augment=augmentations.resize(size)) for size in (4, 6))
    source = uniform_source(EpisodeShape(way=2, shot=1, queries=1), ways=(2, 3), shots=(1,))
    curriculum = Curriculum(source=source, meta_batch=1, stages=((10, small), (20, medium)))
    kinds = [curriculum.kind_at(0, step) for step in range(40)]
    assert [kind.augmenting for kind in kinds] == [small] * 10 + [medium] * 20 + [Augmenting()] * 10
    assert len(set(kinds)) == 6
