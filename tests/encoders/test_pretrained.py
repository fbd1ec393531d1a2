import errno
import json
import re
import shutil
from unittest import mock

import chex
import huggingface_hub.constants
import jax
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import errors

from anyway_jax import Features, FewShotClassifier, InputError, cli, pretrained
from anyway_jax.encoders.batch_norm import update_running
from anyway_jax.encoders.pretrained import files as pretrained_files
from tests.encoders.passes import in_testing, in_training, initial
from tests.encoders.pytorch_reference import NETWORKS
from tests.encoders.tiny_networks import write_dinov2, write_resnet

IMAGES = np.random.default_rng(0).random((3, 16, 16, 3), np.float32)


def compiled_init(encoder, shape=(16, 16, 3)):
    return jax.jit(lambda key: initial(encoder, shape, key))


def test_a_compiled_init_gives_the_files_weights_without_holding_them(tmp_path):
    folder = write_dinov2(tmp_path)
    init = compiled_init(pretrained(source=str(folder), frozen=False))
    params, _ = init(jax.random.key(0))
    stored = safetensors.numpy.load_file(folder / "model.safetensors")
    kernel = params["network"]["block0"]["expand"]["kernel"]
    np.testing.assert_array_equal(kernel, stored["encoder.layer.0.mlp.fc1.weight"].T)
    assert len(init.lower(jax.random.key(0)).as_text()) < 50_000  # The weights take 1.2 MB.


def test_init_needs_no_callback_where_jax_has_no_cpu_backend(tmp_path, monkeypatch):
    def local_devices(backend):
        raise RuntimeError(f"Unknown backend {backend}")

    encoder = pretrained(source=str(write_resnet(tmp_path)), image_size=16)
    expected = compiled_init(encoder)(jax.random.key(0))
    monkeypatch.setattr(jax, "local_devices", local_devices)
    monkeypatch.delattr(jax, "pure_callback")
    chex.assert_trees_all_equal(compiled_init(encoder)(jax.random.key(0)), expected)


@pytest.mark.parametrize("write", [write_dinov2, write_resnet, lambda _: NETWORKS / "siglip"])
def test_features_are_in_full_precision_on_any_device(tmp_path, write):
    encoder = pretrained(source=str(write(tmp_path)), image_size=56)
    variables = jax.eval_shape(compiled_init(encoder), jax.random.key(0))
    program = jax.jit(in_testing, static_argnums=0).lower(encoder, *variables, IMAGES).as_text()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", program)
    assert len(products) > 5
    assert [line for line in products if line.count("HIGHEST") != 2] == []


def test_published_networks_offer_their_feature_maps(tmp_path):
    def features(write, pool, **sizes):
        (folder := tmp_path / write.__name__).mkdir(exist_ok=True)
        encoder = Features(pretrained(source=str(write(folder, **sizes)), image_size=56), pool=pool)
        return jax.jit(lambda key: in_testing(encoder, *compiled_init(encoder)(key), IMAGES))

    key = jax.random.key(0)
    own, mean = (features(write_resnet, pool)(key) for pool in (None, "mean"))
    np.testing.assert_allclose(mean, own, atol=1e-5)
    token, patches = (
        features(write_dinov2, p, patch=14).eval_shape(key) for p in (None, "flatten")
    )
    assert patches.shape == (3, 16 * token.shape[1])


@pytest.mark.parametrize("name", ["registers", "clip", "siglip"])
def test_a_transformers_map_holds_its_patches_alone(name):
    network = pretrained(source=str(NETWORKS / name), image_size=12)
    encoder = Features(network, pool="flatten")
    found = jax.eval_shape(lambda: in_testing(encoder, *initial(encoder, (16, 16, 3)), IMAGES))
    assert found.shape == (3, 3 * 3 * 8)


@pytest.mark.filterwarnings("ignore:Too few labels")
@pytest.mark.parametrize(
    ("name", "side"), [("registers", 12), ("clip", 20), ("siglip", 20), ("vit", 20)]
)
def test_the_sorter_uses_a_networks_own_size_and_colours(name, side, tmp_path, monkeypatch):
    monkeypatch.setattr("anyway_jax.photos.embedding.encoder.has_bfloat16_products", lambda: False)
    photos = np.random.default_rng(0).integers(256, size=(4, side, side, 3), dtype=np.uint8)
    FewShotClassifier(NETWORKS / name).fit(list(photos), [0, 0, 1, 1]).save(tmp_path / "model")
    encoder = pretrained(source=str(NETWORKS / name), image_size=None)
    embed = jax.jit(lambda key, x: in_testing(encoder, *initial(encoder, x.shape[1:], key), x))
    found = FewShotClassifier.load(tmp_path / "model").transform(list(photos))
    np.testing.assert_allclose(found, embed(jax.random.key(0), photos / np.float32(255)), atol=1e-4)


@pytest.mark.parametrize("name", ["clip", "siglip"])
def test_a_pair_of_towers_needs_neither_its_text_tower_nor_a_preprocessor(name, tmp_path):
    shutil.copy(NETWORKS / name / "config.json", tmp_path)
    tensors = safetensors.numpy.load_file(NETWORKS / name / "model.safetensors")
    kept = {key: tensor for key, tensor in tensors.items() if key.startswith("vis")}
    assert len(kept) < len(tensors)
    safetensors.numpy.save_file(kept, tmp_path / "model.safetensors")
    photo = [np.uint8(255 * IMAGES[0])]
    bare, whole = (FewShotClassifier(one).transform(photo) for one in (tmp_path, NETWORKS / name))
    np.testing.assert_array_equal(bare, whole)


def test_an_unsuitable_image_size_is_pointed_out(capsys):
    with pytest.raises(InputError, match=r"image_size must be at least 4.*patches, but is 3"):
        pretrained(source=str(NETWORKS / "clip"), image_size=3)
    pretrained(source=str(NETWORKS / "clip"), image_size=36)
    assert "trained on 20 pixels a side, but image_size is 36" in capsys.readouterr().err


def test_a_frozen_network_has_nothing_to_train_and_ignores_its_batch(tmp_path):
    encoder = pretrained(source=str(write_resnet(tmp_path)), image_size=24)
    params, running = compiled_init(encoder, (16, 16, 1))(jax.random.key(0))

    @jax.jit
    def passes(running, grey):
        alone = in_testing(encoder, {}, running, grey[:1].repeat(3, -1))
        return alone, *in_training(encoder, {}, running, grey, None)

    alone, together, moments = passes(running, IMAGES[..., :1])
    assert params == {} and moments == {}
    np.testing.assert_allclose(together[:1], alone, atol=1e-5)


def test_an_unfrozen_resnet_gets_gradients_and_moves_its_statistics(tmp_path):
    encoder = pretrained(source=str(write_resnet(tmp_path)), frozen=False, image_size=16)
    params, running = compiled_init(encoder)(jax.random.key(0))

    def loss(params):
        features, moments = in_training(encoder, params, running, IMAGES, None)
        return (features**2).sum(), update_running(running, moments)

    gradients, moved = jax.jit(jax.grad(loss, has_aux=True))(params)
    assert np.abs(gradients["network"]["conv_stem"]["kernel"]).max() > 0
    assert not np.allclose(*(tree["network"]["norm_stem"]["mean"] for tree in (moved, running)))


def test_a_folder_is_pinned_by_its_content(tmp_path):
    revision = pretrained_files.locate(str(write_dinov2(tmp_path))).revision
    write_dinov2(tmp_path, seed=1)
    with pytest.raises(InputError, match="has changed"):
        pretrained(source=str(tmp_path), revision=revision)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty hub cache, and a hub that cannot be reached."""

    def offline(*args, **options):
        raise ConnectionError("No route to host")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    return tmp_path


def test_a_cached_network_needs_no_connection(hub, capsys):
    assert cli.main(["download", "dinov2-small"]) == 2
    said = capsys.readouterr().err
    assert re.search(r"facebook/dinov2-small.*No route to host.*connection", said)
    commit = pretrained_files.PUBLISHED["dinov2-small"][1]
    snapshot = write_dinov2(hub / "models--facebook--dinov2-small" / "snapshots" / commit)
    assert cli.main(["download", "dinov2-small"]) == 0
    assert capsys.readouterr().out == f"dinov2-small: {snapshot}\n"
    assert pretrained_files.locate("facebook/dinov2-small").revision == commit


def refused(kind, status, text="Client Error."):
    return kind(f"{status} {text}\n\nMore.", response=mock.Mock(status_code=status, headers={}))


def not_cached(cause):
    error = errors.LocalEntryNotFoundError("An error happened while trying to locate the file.")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (refused(errors.GatedRepoError, 401), "is gated.*HF_TOKEN"),
        (refused(errors.RepositoryNotFoundError, 401), "no such repository"),
        (refused(errors.RevisionNotFoundError, 404), "no revision v9"),
        (errors.EntryNotFoundError("404 Client Error."), "no such file"),
        (not_cached(errors.OfflineModeIsEnabled()), "HF_HUB_OFFLINE is set"),
        (not_cached(TimeoutError("Timed out")), "Timed out. Check the connection"),
        (not_cached(refused(errors.HfHubHTTPError, 403, "Forbidden")), "Forbidden. Check HF_TOKEN"),
        (OSError(errno.ENOSPC, "No space left on device"), "No space left.*HF_HOME"),
    ],
)
def test_a_hub_error_keeps_its_cause(hub, monkeypatch, error, message):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", mock.Mock(side_effect=error))
    with pytest.raises(InputError, match=message):
        pretrained(source="owner/network", revision="v9")


def _change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "model.safetensors").write_bytes(b"<html>"), "is damaged"),
        (lambda f: (f / "model.safetensors").unlink(), "Cannot read model.safetensors"),
        (lambda f: (f / "config.json").write_text("{"), "not a network's config"),
        (lambda f: _change_config(f, num_hidden_layers=2), "lacks encoder.layer.1"),
        (lambda f: _change_config(f, mlp_ratio=4), "shape"),
        (lambda f: _change_config(f, num_attention_heads=5), "5 heads do not divide"),
        (lambda f: _change_config(f, patch_size=[4, 8]), "not the size of a square"),
        (lambda f: _change_config(f, hidden_act="mish"), "activation.*mish"),
        (lambda f: _change_config(f, model_type="bert"), "'bert' is not supported"),
    ],
)
def test_damaged_files_are_explained(tmp_path, damage, message):
    damage(write_dinov2(tmp_path))
    with pytest.raises(InputError, match=message):
        pretrained(source=str(tmp_path))


def test_a_misspelt_name_gets_a_suggestion(hub):
    with pytest.raises(InputError, match="Did you mean dinov2-small"):
        pretrained(source="dinov2_small")


@pytest.mark.parametrize(
    "given",
    [
        {"image_mean": [0.5, 0.5, 0.5], "image_std": [0.25, 0.25, 0.25]},
        {"image_mean": 127.5, "image_std": 63.75, "do_rescale": False},
    ],
)
def test_a_network_is_given_its_own_colours(tmp_path, given):
    (write_resnet(tmp_path) / "preprocessor_config.json").write_text(json.dumps(given))

    def features(images, **settings):
        encoder = pretrained(source=str(tmp_path), image_size=16, **settings)
        return in_testing(encoder, *compiled_init(encoder)(jax.random.key(0)), np.float32(images))

    usual_mean, usual_std = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    as_if_usual = (IMAGES - 0.5) / 0.25 * usual_std + usual_mean
    np.testing.assert_allclose(
        features(IMAGES), features(as_if_usual, preprocessor=False), atol=1e-4
    )
    (tmp_path / "preprocessor_config.json").write_text('{"image_std": [1, 0, 1]}')
    with pytest.raises(InputError, match="gives no mean and deviation"):
        features(IMAGES)
