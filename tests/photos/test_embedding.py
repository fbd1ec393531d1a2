"""The estimator on images: the forms that it takes, and the cache behind it."""

import pickle
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import anyway_jax.photos.embedding.encoder as encoders
import anyway_jax.photos.embedding.images as embedding
from anyway_jax import FewShotClassifier, InputError
from anyway_jax.photos.embedding.encoder import open_encoder
from tests.encoders.tiny_networks import write_dinov2
from tests.photos.commands import editing, label
from tests.photos.pictures import picture, save_pictures

pytestmark = pytest.mark.filterwarnings("ignore:Too few labels")


@pytest.fixture
def embed(network):
    return FewShotClassifier(network).transform


@pytest.fixture
def passes(monkeypatch):
    """Grows by one for each image that goes through the network."""
    seen, encode = [], embedding._encode

    def counting(encoder, pixels, threads):
        seen.extend([None] * len(pixels))
        return encode(encoder, pixels, threads)

    monkeypatch.setattr(embedding, "_encode", counting)
    return seen


def test_every_form_of_an_image_gives_the_same_embedding(embed, tmp_path):
    (path,), pixels = save_pictures(tmp_path, 0, [0]), np.asarray(picture(0, 0))
    forms = [path, str(path), picture(0, 0), pixels, pixels / 255, pixels.astype(np.uint16) * 257]
    features = embed(forms)
    np.testing.assert_array_equal(features, np.tile(features[0], (6, 1)))


def test_an_embedding_does_not_depend_on_its_batch(embed, tmp_path, monkeypatch):
    images = [picture(0, number) for number in range(5)]
    together = embed(images)
    monkeypatch.setenv("ANYWAY_CACHE_DIR", str(tmp_path / "other"))
    np.testing.assert_array_equal(embed(images[3:4]), together[3:4])


def test_one_unloaded_pil_image_may_come_many_times(embed, tmp_path):
    picture(0, 0).resize((900, 900)).save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as image, pytest.raises(InputError) as refusal:
        embed([image] * 4 + ["lost.png"] * 2)
    assert ["lost.png" in line for line in str(refusal.value).splitlines()] == [True, True, False]


def test_a_subject_at_the_edge_of_a_wide_frame_is_kept(embed):
    wide = Image.new("RGB", (800, 100))
    wide.paste("red", (0, 0, 40, 100))
    np.testing.assert_array_equal(*embed([wide, wide.resize((224, 224), Image.BICUBIC)]))


def test_only_new_content_costs_a_pass(embed, tmp_path, passes):
    embed(save_pictures(tmp_path / "a", 0, range(5)))
    renamed = save_pictures(tmp_path / "b", 0, range(15))
    embed(renamed + renamed)
    assert len(passes) == 5 + 10
    picture(1, 0).save(renamed[0])
    embed(renamed)
    assert len(passes) == 16
    FewShotClassifier(write_dinov2(tmp_path / "other")).transform(renamed[:1])
    assert len(passes) == 17


def test_an_interruption_loses_at_most_a_batch(embed, tmp_path, passes, monkeypatch):
    paths, resize = save_pictures(tmp_path, 0, range(32 + 3)), Image.Image.resize

    def interrupted(*arguments):
        if passes:
            raise KeyboardInterrupt
        return resize(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Image.Image, "resize", interrupted)
        embed(paths)
    passes.clear()
    embed(paths)
    assert len(passes) == 3


def test_a_damaged_cache_starts_afresh_and_a_missing_one_is_done_without(
    embed, tmp_path, passes, capsys
):
    images = [picture(0, 0)]
    expected = embed(images)
    (file,) = (tmp_path / "cache" / "embeddings").iterdir()
    file.write_bytes(b"<html>" * 500)
    for _ in range(2):
        np.testing.assert_array_equal(embed(images), expected)
    assert len(passes) == 2
    shutil.rmtree(file.parent)
    file.parent.touch()
    np.testing.assert_array_equal(embed(images), expected)
    assert "ANYWAY_CACHE_DIR" in capsys.readouterr().err


@pytest.mark.parametrize("part", ["embedding", "schema", "half"])
def test_damage_inside_the_cache_is_found_and_mended(part, embed, tmp_path, passes):
    images = [picture(0, number) for number in range(3)]
    expected = embed(images)
    (file,) = (tmp_path / "cache" / "embeddings").iterdir()
    data = file.read_bytes()
    lost = {
        "embedding": expected[1, :8].tobytes(),
        "schema": b"checksum",
        "half": data[len(data) // 2 :],
    }[part]
    file.write_bytes(data.replace(lost, b"z" * len(lost)))
    for _ in range(2):
        np.testing.assert_array_equal(embed(images), expected)
    assert len(passes) == 3 + (1 if part == "embedding" else 3)


def test_platforms_and_float_widths_do_not_share_embeddings(embed, passes, monkeypatch):
    def is_embedded_again():
        passes.clear()
        embed([picture(0, 0)])
        return bool(passes)

    assert is_embedded_again() and not is_embedded_again()
    jax.config.update("jax_enable_x64", True)
    try:
        assert is_embedded_again()
    finally:
        jax.config.update("jax_enable_x64", False)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert is_embedded_again()


def test_the_network_multiplies_in_full_precision_whatever_the_default(network):
    with jax.default_matmul_precision("bfloat16"):
        traced = jax.make_jaxpr(open_encoder(network).function())(np.zeros((1, 224, 224, 3), "u1"))
    assert set(re.findall(r"precision=\(?([\w.]+)", str(traced))) == {"Precision.HIGHEST"}


@pytest.fixture
def processor(monkeypatch):
    """Pretends that the processor has bfloat16 products, or that it lacks them."""

    def pretend(has):
        monkeypatch.setattr(encoders, "has_bfloat16_products", lambda: has)
        encoders._compile.cache_clear()

    yield pretend
    encoders._compile.cache_clear()


def test_bfloat16_products_move_an_embedding_a_little_and_have_their_own_cache(embed, processor):
    processor(False)
    [exact] = embed([picture(0, 0)])
    processor(True)
    [rounded] = embed([picture(0, 0)])
    assert 1e-4 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.02


@pytest.mark.parametrize("again", ["", "--encoder=NETWORK"])
def test_a_model_from_before_bfloat16_still_knows_a_photo_whose_metadata_changed(
    again, command, processor
):
    processor(False)
    assert command("fit labelled --model=m --encoder=NETWORK")[0] == 0
    with editing("m") as document:
        del document["encoder"]["rounded_by"]
    original = next(Path("labelled").glob("*/*.png"))
    Path("rated").mkdir()
    Path("rated/copy.png").write_bytes(original.read_bytes() + b"five stars")
    original.unlink()
    processor(True)
    status, printed = command(f"fit labelled --model=m --unlabelled=rated {again}")
    assert status == 0 and "changes from" not in printed
    assert label("rated/copy.png") == original.parent.name


@pytest.mark.parametrize(("name", "is_known"), [("{}", True), ("other {}", False)])
def test_on_another_processor_a_rated_photo_is_known_by_its_name_and_its_look(
    name, is_known, command, processor
):
    processor(True)
    assert command("fit labelled --model=m --encoder=NETWORK")[0] == 0
    first, second, *_ = sorted(Path("labelled").glob("*/*.png"))
    rated = Path("rated", name.format(first.name))
    rated.parent.mkdir()
    rated.write_bytes(first.read_bytes() + b"five stars")
    picture(0, 99).save(Path("rated", second.name))
    first.unlink()
    processor(False)
    assert command("fit labelled --model=m --unlabelled=rated")[0] == 0
    assert label(rated) == (first.parent.name if is_known else None)
    assert label(f"rated/{second.name}") is None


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
        (np.full((1, 4, 4), 900.0), "0 to 1"),
    ],
)
def test_what_is_no_list_of_images_is_explained(network, x, message):
    with pytest.raises(InputError, match=message):
        FewShotClassifier(network).fit(x, ["a"])
