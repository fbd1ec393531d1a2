import numpy as np
import pytest
from PIL import Image

from anyway_jax import InputError
from anyway_jax.datasets.benchmarks.omniglot import characters
from tests.datasets.samples import encode, load, pack


@pytest.fixture
def files():
    ink_top_left = np.ones((4, 4), bool)
    ink_top_left[0, 0] = False
    drawing = encode(Image.fromarray(ink_top_left))
    return {
        f"images_background/{name}/0001_{drawer:02}.png": drawing
        for name in characters("val")
        for drawer in range(1, 21)
    }


def test_each_turn_is_a_class_and_the_small_subsets_add_nothing(tmp_path, files):
    pack(tmp_path / "images_background.zip", files)
    subset = {name.replace("ground", "ground_small1"): files[name] for name in list(files)[:40]}
    pack(tmp_path / "images_background_small1.zip", subset)
    val = load(tmp_path, "val", "omniglot")
    assert val.class_sizes.tolist() == [20] * 688
    ink = val.images.reshape(172, 4, 20, 16)
    assert (ink.argmax(-1) == np.array([0, 12, 15, 3])[None, :, None]).all()
    assert (ink.sum(-1) == 255).all()


def test_a_copy_that_lacks_a_drawing_or_an_alphabet_is_refused(tmp_path, files):
    del files["images_background/Hebrew/character03/0001_07.png"]
    pack(tmp_path / "images_background.zip", files)
    with pytest.raises(InputError, match="20 drawings, but Hebrew/character03 has 19"):
        load(tmp_path, "val", "omniglot")
    with pytest.raises(InputError, match="test split has no images of Gurmukhi/character42"):
        load(tmp_path, "test", "omniglot")
