import numpy as np
from PIL import Image, ImageFilter, ImageOps

from anyway_jax.datasets import QUICK_START, load_split
from anyway_jax.datasets.benchmarks import glyphs
from anyway_jax.datasets.benchmarks.glyphs import Typecase
from tests.datasets.samples import parents

CHARACTERS = "".join(c for scripts in glyphs.SCRIPTS.values() for c in scripts.values())


def test_splits_share_nothing_and_allow_20_ways_and_5_scripts():
    scripts = [script for split in glyphs.SCRIPTS.values() for script in split]
    assert len(set(scripts)) == len(scripts)
    assert len(set(CHARACTERS)) == len(CHARACTERS)
    for split in glyphs.SCRIPTS.values():
        assert len(split) >= 5
        assert min(map(len, split.values())) >= 10


def outline(printed):
    square = ImageOps.pad(printed, (24, 24), Image.Resampling.BILINEAR)
    values = np.asarray(square.filter(ImageFilter.GaussianBlur(1.2)), float).ravel()
    return (values - values.mean()) / np.linalg.norm(values - values.mean())


def test_every_character_has_a_face_and_none_looks_like_another():
    typecase = Typecase()
    # Latin A, the twin of Greek Alpha, shows that the measure finds a true pair.
    shapes = np.array([outline(typecase.prints(c)[0]) for c in CHARACTERS + "A"])
    alike = np.argwhere(np.triu(shapes @ shapes.T, 1) > 0.92)
    assert [(CHARACTERS[i], j) for i, j in alike] == [("Α", len(CHARACTERS))]


def test_drawings_are_white_on_black_and_varied():
    val = load_split(QUICK_START, "val")
    assert val.images.shape == (20 * len(val.class_names), 28, 28, 1)
    assert parents(val)["Hebrew/U+05D0"] == "Hebrew"
    flat = np.asarray(val.images).reshape(-1, 28 * 28)
    assert len({row.tobytes() for row in flat}) == len(flat)
    assert (val.images[:, [0, -1]].mean(axis=(1, 2, 3)) < 64).all()
    assert (flat.max(axis=1) > 150).all()
    # Raw pixels beat chance, but leave a network most of the way to go.
    first = flat.reshape(-1, 20, 28 * 28)[:20].astype(float)
    distances = np.square(first[:, 1:, None] - first[None, None, :, 0]).sum(-1)
    assert 0.08 < np.mean(distances.argmin(-1) == np.arange(20)[:, None]) < 0.4


def test_a_drawing_does_not_depend_on_the_others():
    alone = [picture.source for _, picture in glyphs._draw([("ש", 3)])]
    after = [picture.source for _, picture in glyphs._draw([("a", 0), ("ש", 3)])]
    assert np.array_equal(alone[0], after[1])
