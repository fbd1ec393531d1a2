"""The estimator on images: the forms that it takes, and the cache behind it."""

import pickle
import re
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

from anyway_jax.errors import InputError
from anyway_jax.photos.classifier import FewShotClassifier
from anyway_jax.photos.embedding import batches
from anyway_jax.photos.embedding.batches import BATCH, embed_images
from anyway_jax.photos.embedding.cache import EmbeddingCache
from anyway_jax.photos.embedding.encoder import open_encoder
from anyway_jax.photos.embedding.images import pixels_of
from tests.encoders.tiny_networks import write_dinov2
from tests.photos.pictures import picture, save_pictures

pytestmark = pytest.mark.filterwarnings("ignore:Too few labels")


@pytest.fixture
def passes(monkeypatch):
    """Grows by one for each image that goes through the network."""
    seen, encode = [], batches._encode

    def counting(encoder, pixels, threads):
        seen.extend([None] * len(pixels))
        return encode(encoder, pixels, threads)

    monkeypatch.setattr(batches, "_encode", counting)
    return seen


def test_every_form_of_an_image_gives_the_same_embedding(network, tmp_path):
    (path,), pixels = save_pictures(tmp_path, 0, [0]), np.asarray(picture(0, 0))
    forms = [path, str(path), picture(0, 0), pixels, pixels / 255, pixels.astype(np.uint16) * 257]
    features = embed_images(open_encoder(network), forms).features
    np.testing.assert_array_equal(features, np.tile(features[0], (6, 1)))


def test_an_embedding_does_not_depend_on_its_batch(network, tmp_path, monkeypatch):
    images, encoder = [picture(0, number) for number in range(5)], open_encoder(network)
    together = embed_images(encoder, images).features
    monkeypatch.setenv("ANYWAY_CACHE_DIR", str(tmp_path / "other"))
    np.testing.assert_array_equal(embed_images(encoder, images[3:4]).features, together[3:4])


def test_one_unloaded_pil_image_may_come_many_times(network, tmp_path):
    picture(0, 0).resize((900, 900)).save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as image:
        embedded = embed_images(open_encoder(network), [image] * 4 + ["lost.png"] * 2)
    assert embedded.rows == [0, 1, 2, 3] and list(embedded.failures) == [4, 5]


def test_a_subject_at_the_edge_of_a_wide_frame_is_kept(network):
    wide = Image.new("RGB", (800, 100))
    wide.paste("red", (0, 0, 40, 100))
    assert pixels_of(wide, "", open_encoder(network))[0, 100, 3].tolist() == [255, 0, 0]


def test_only_new_content_costs_a_pass(network, tmp_path, passes):
    encoder = open_encoder(network)
    embed_images(encoder, save_pictures(tmp_path / "a", 0, range(5)))
    renamed = save_pictures(tmp_path / "b", 0, range(15))
    embed_images(encoder, renamed + renamed)
    assert len(passes) == 5 + 10
    picture(1, 0).save(renamed[0])
    embed_images(encoder, renamed)
    assert len(passes) == 16
    assert open_encoder(write_dinov2(tmp_path / "other")).digest != encoder.digest


def test_an_interruption_loses_at_most_a_batch(network, tmp_path, passes, monkeypatch):
    paths, encoder = save_pictures(tmp_path, 0, range(BATCH + 3)), open_encoder(network)

    def interrupted(image, *args, **options):
        if image == paths[-1]:
            raise KeyboardInterrupt
        return pixels_of(image, *args, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(batches, "pixels_of", interrupted)
        embed_images(encoder, paths)
    passes.clear()
    embed_images(encoder, paths)
    assert len(passes) == 3


def test_a_damaged_cache_starts_afresh_and_a_missing_one_is_done_without(
    network, tmp_path, passes, capsys
):
    images, encoder = [picture(0, 0)], open_encoder(network)
    expected = embed_images(encoder, images).features
    (file,) = (tmp_path / "cache" / "embeddings").iterdir()
    file.write_bytes(b"<html>" * 500)
    for _ in range(2):
        np.testing.assert_array_equal(embed_images(encoder, images).features, expected)
    assert len(passes) == 2
    shutil.rmtree(file.parent)
    file.parent.touch()
    np.testing.assert_array_equal(embed_images(encoder, images).features, expected)
    assert "ANYWAY_CACHE_DIR" in capsys.readouterr().err


@pytest.mark.parametrize("part", ["embedding", "schema", "half"])
def test_damage_inside_the_cache_is_found_and_mended(part, network, tmp_path, passes):
    images, encoder = [picture(0, number) for number in range(3)], open_encoder(network)
    expected = embed_images(encoder, images).features
    (file,) = (tmp_path / "cache" / "embeddings").iterdir()
    data = file.read_bytes()
    lost = {
        "embedding": expected[1, :8].tobytes(),
        "schema": b"checksum",
        "half": data[len(data) // 2 :],
    }[part]
    file.write_bytes(data.replace(lost, b"z" * len(lost)))
    for _ in range(2):
        np.testing.assert_array_equal(embed_images(encoder, images).features, expected)
    assert len(passes) == 3 + (1 if part == "embedding" else 3)


def test_platforms_and_float_widths_do_not_share_embeddings(network, monkeypatch):
    def stored():
        return list(EmbeddingCache(encoder).read(keys))

    encoder = open_encoder(network)
    keys = embed_images(encoder, [picture(0, 0)]).keys
    assert stored() == keys
    jax.config.update("jax_enable_x64", True)
    try:
        assert stored() == []
    finally:
        jax.config.update("jax_enable_x64", False)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert stored() == []


def test_the_network_multiplies_in_full_precision_whatever_the_default(network):
    with jax.default_matmul_precision("bfloat16"):
        traced = jax.make_jaxpr(open_encoder(network).function())(np.zeros((1, 224, 224, 3), "u1"))
    assert set(re.findall(r"precision=\(?([\w.]+)", str(traced))) == {"Precision.HIGHEST"}


def test_a_class_is_added_later_without_the_old_photos(network, tmp_path):
    old = save_pictures(tmp_path / "old", 0, range(2)) + save_pictures(
        tmp_path / "old", 1, range(3)
    )
    FewShotClassifier(network).fit(old, list("aabbb")).save(tmp_path / "model")
    shutil.rmtree(tmp_path / "old")
    shutil.rmtree(tmp_path / "cache")
    classifier = FewShotClassifier.load(tmp_path / "model").partial_fit([picture(2, 0)], ["c"])
    batch = np.stack([picture(kind, 9) for kind in range(3)])
    assert pickle.loads(pickle.dumps(classifier)).predict(batch).tolist() == list("abc")


def test_a_broken_image_is_named_and_the_rest_go_on(network, tmp_path):
    paths = save_pictures(tmp_path, 0, [0, 1]) + save_pictures(tmp_path, 1, [0])
    paths[1].write_bytes(paths[1].read_bytes()[:60])
    with pytest.warns(UserWarning, match=r"0-1\.png"):
        classifier = FewShotClassifier(network).fit(paths, list("aab"))
    assert classifier.predict(paths[::2]).tolist() == list("ab")
    with pytest.raises(InputError, match=r"0-1\.png"):
        classifier.predict(paths)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ("a.jpg", "in a list"),
        (np.zeros((1, 8, 3), np.uint8), "in a list"),
        (np.ones((1, 8)), "encoder=None"),
        (np.full((1, 4, 4), 9.0), "0 to 1"),
    ],
)
def test_what_is_no_list_of_images_is_explained(network, x, message):
    with pytest.raises(InputError, match=message):
        FewShotClassifier(network).fit(x, ["a"])
