"""A loaded model reads a user's images as it was trained on them, or refuses them."""

import jax
import numpy as np
import pytest
from PIL import Image

import anyway_jax
from anyway_jax import InputError
from anyway_jax.episodes.episode import as_pixels
from tests import tiny

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def model():
    return anyway_jax.load("bande-omniglot")


@pytest.fixture(scope="module")
def glyphs():
    return np.array(anyway_jax.datasets.load_split("glyphs", "test").images[:60:20])


@pytest.mark.parametrize(
    "given",
    [
        pytest.param(lambda x: x, id="as trained"),
        pytest.param(lambda x: 255 - x, id="black on white"),
        pytest.param(lambda x: x[..., 0], id="no axis of colours"),
        pytest.param(lambda x: x.repeat(3, -1), id="colour"),
        pytest.param(lambda x: x / 255, id="to 1"),
        pytest.param(lambda x: x / 127.5 - 1, id="from -1"),
        pytest.param(np.float32, id="floats to 255"),
        pytest.param(np.int64, id="wide integers"),
        pytest.param(lambda x: [Image.fromarray(255 - one[..., 0]) for one in x], id="PIL"),
    ],
)
def test_every_ordinary_form_is_prepared_alike(model, glyphs, given):
    np.testing.assert_allclose(model.prepare(given(glyphs)), glyphs / 255, atol=1e-6)


def test_files_are_prepared_as_the_runs_data_was(tiny_run, tiny_data):
    test = anyway_jax.datasets.load_split("folder", "test", directory=tiny_data, image_size=4)
    paths = sorted((tiny_data / "test" / test.class_names[0]).iterdir())
    found = anyway_jax.load(tiny_run.workdir).prepare(paths)
    np.testing.assert_allclose(found, test.images[: len(paths)] / 255, atol=1e-6)


@pytest.mark.slow
def test_pixels_to_255_are_read_under_jit_and_another_size_is_refused(model, glyphs):
    def probabilities(images):
        task = jax.jit(model.learner.adapt)(
            model.variables, KEY, anyway_jax.make_support(images, [0, 1, 2])
        )
        return jax.jit(model.learner.predict)(model.variables, task, images).log_probs

    np.testing.assert_allclose(probabilities(np.float32(glyphs)), probabilities(glyphs), atol=1e-3)
    for wrong in (glyphs.repeat(2, 1).repeat(2, 2), glyphs.repeat(3, -1)):
        with pytest.raises(InputError, match=r"\(28, 28, 1\), but these have .*prepare"):
            probabilities(wrong)


def test_normalised_images_and_a_model_of_the_users_own_arrays_are_refused(model, glyphs, tmp_path):
    for normalised in (glyphs / 100 - 2, (glyphs / 255 - 0.406) / 0.225, glyphs / 100):
        with pytest.raises(InputError, match="without normalising"):
            model.prepare(normalised)
        assert np.allclose(as_pixels(normalised), normalised)
    learner, spec = tiny.learner("protonet"), anyway_jax.Spec(input_shape=tiny.SHAPE)
    anyway_jax.save(tmp_path, learner, variables := learner.init(KEY, spec), spec)
    own, signals = anyway_jax.load(tmp_path), np.full((1, *tiny.SHAPE), 3, np.float32)
    with pytest.raises(InputError, match="not known to be that of pixels"):
        own.prepare(glyphs)
    assert np.array_equal(own.learner.embed(variables, signals), learner.embed(variables, signals))


def test_a_model_that_was_trained_on_a_pool_of_pixels_prepares_images(tmp_path):
    splits = enumerate(("train", "val", "test"))
    pools = {name: anyway_jax.make_pool(*tiny.arrays(seed=seed)) for seed, name in splits}
    config = {"learner.name": "protonet", "encoder.name": "mlp", "train.steps": 0}
    anyway_jax.train(config | {"eval.protocols": ()}, tmp_path, data=pools)
    prepared = anyway_jax.load(tmp_path).prepare([np.full((9, 7, 3), 51, np.uint8)])
    np.testing.assert_allclose(prepared, np.full((1, *tiny.SHAPE), 0.2))
