"""The same weights give PyTorch's outputs. Skipped without Transformers or the downloads."""

import huggingface_hub
import jax
import numpy as np
import pytest
import safetensors.numpy

from anyway_jax.encoders.calling import encode_each, init_encoder
from anyway_jax.encoders.pretrained import download, pretrained
from anyway_jax.encoders.pretrained_files import PUBLISHED, WEIGHTS
from tests.encoders.tiny_networks import write_dinov2, write_resnet


def compare(source, side, reference):
    torch = pytest.importorskip("torch")
    images = np.random.default_rng(0).random((1, side, side, 3), np.float32)
    mean, std = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
    with torch.inference_mode():
        expected = reference(torch.tensor((images - mean) / std).permute(0, 3, 1, 2))
    encoder = pretrained(source=str(source), image_size=side)
    variables = jax.jit(lambda key: init_encoder(encoder, key, (side, side, 3))[:2])(
        jax.random.key(0)
    )
    found = jax.jit(encode_each, static_argnums=0)(encoder, *variables, images)
    assert expected.std() > 0.01
    np.testing.assert_allclose(found, expected.flatten(1).numpy(), atol=1e-3, rtol=0)


def transformers_network(folder):
    pytest.importorskip("torch")
    network = pytest.importorskip("transformers").AutoModel.from_pretrained(folder).eval()
    return lambda images: network(images).pooler_output


def downloaded(name):
    repository, commit = PUBLISHED[name]
    if not huggingface_hub.try_to_load_from_cache(repository, WEIGHTS, revision=commit):
        pytest.skip(f"needs: anyway-jax download {name}")
    return download(name)


def test_dinov2_of_another_shape_loads_from_its_config(tmp_path):
    folder = write_dinov2(tmp_path, depth=2, patch=4, grid=5, swiglu=True)
    compare(folder, 30, transformers_network(folder))


def test_a_bottleneck_resnet_in_the_names_of_transformers(tmp_path):
    compare(write_resnet(tmp_path), 33, transformers_network(tmp_path))


def test_the_published_dinov2():
    compare("dinov2-small", 56, transformers_network(downloaded("dinov2-small")))


def test_the_published_resnet18():
    """timm needs torchvision, so the reference is written in PyTorch's functions."""
    torch = pytest.importorskip("torch")
    functions = torch.nn.functional
    stored = safetensors.numpy.load_file(downloaded("resnet18") / WEIGHTS)
    weights = {name: torch.tensor(array) for name, array in stored.items()}

    def layer(x, conv, norm, stride):
        kernel = weights[f"{conv}.weight"]
        x = functions.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functions.batch_norm(x, *(weights[f"{norm}.{part}"] for part in parts))

    def reference(x):
        x = functions.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
        for block in (f"layer{stage}.{number}" for stage in (1, 2, 3, 4) for number in (0, 1)):
            halves = f"{block}.downsample.0.weight" in weights
            y = layer(x, f"{block}.conv1", f"{block}.bn1", 1 + halves).relu()
            y = layer(y, f"{block}.conv2", f"{block}.bn2", 1)
            skip = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
            x = (y + skip).relu()
        return x.mean((2, 3))

    compare("resnet18", 64, reference)
