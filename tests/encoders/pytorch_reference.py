"""What PyTorch computes from the same weights. It needs the `benchmark` extra.

`python -m tests.encoders.pytorch_reference [CASE...]` writes `pytorch_features.json` and the tiny
networks in `pytorch_networks`, which let the tests compare with PyTorch where it is not installed.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy

from tests.encoders.tiny_networks import write_dinov2, write_resnet

STORED = Path(__file__).with_name("pytorch_features.json")
NETWORKS = Path(__file__).with_name("pytorch_networks")


def saved(name):
    return lambda folder: NETWORKS / name


CASES = {
    "dinov2": (lambda folder: write_dinov2(folder, depth=2, patch=4, grid=5), 12),
    "dinov2 with SwiGLU": (
        lambda folder: write_dinov2(folder, depth=2, patch=4, grid=5, swiglu=True),
        30,
    ),
    "bottleneck resnet": (write_resnet, 33),
    "registers on fewer patches": (saved("registers"), 8),
    "registers on more patches": (saved("registers"), 28),
    "clip": (saved("clip"), 20),
    "clip's tower without its projection": (saved("clip_tower"), 12),
    "siglip": (saved("siglip"), 20),
    "siglip on fewer patches": (saved("siglip"), 12),
    "vit with its own colours and no biases in attention": (saved("vit"), 20),
    "dinov2-small": (None, 56),
    "dinov2-with-registers-small": (None, 56),
    "siglip-base": (None, 64),
    "vit-base": (None, 64),
    "resnet18": (None, 64),
}
"""How a tiny network is found or written, or None for a published one, and its image's side."""


def image(side):
    return np.random.default_rng(0).random((1, side, side, 3), np.float32)


def write_networks():
    """Has Transformers save a random network of each family, in the form that users meet."""
    import torch
    import transformers as t

    sizes = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 2}
    text = {**sizes, "num_hidden_layers": 1, "intermediate_size": 4, "vocab_size": 4}
    sizes |= {"image_size": 20, "patch_size": 4}
    vision = sizes | {"intermediate_size": 12}
    towers = {"text_config": text | {"max_position_embeddings": 2}, "vision_config": vision}
    square, imagenet = {"height": 20, "width": 20}, t.BitImageProcessorPil
    colours = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    clip = t.CLIPImageProcessorPil(size={"shortest_edge": 20}, crop_size=square)
    networks = {
        "registers": (
            t.Dinov2WithRegistersModel(t.Dinov2WithRegistersConfig(**sizes, mlp_ratio=2)),
            imagenet(size={"shortest_edge": 14}, crop_size={"height": 12, "width": 12}, **colours),
        ),
        "clip": (t.CLIPModel(t.CLIPConfig(**towers, projection_dim=6)), clip),
        "clip_tower": (t.CLIPVisionModel(t.CLIPVisionConfig(**vision)), clip),
        "siglip": (t.SiglipModel(t.SiglipConfig(**towers)), t.SiglipImageProcessorPil(size=square)),
        "vit": (
            t.ViTForImageClassification(t.ViTConfig(**vision, qkv_bias=False)),
            t.ViTImageProcessorPil(size=square, **colours),
        ),
    }
    for name, (network, processor) in networks.items():
        torch.manual_seed(0)
        for path, weight in network.named_parameters():  # Zeros and ones would hide a mix-up.
            is_gain = weight.ndim == 1 and path.endswith(("weight", "lambda1"))
            torch.nn.init.normal_(weight, float(is_gain), 0.3)
        network.save_pretrained(NETWORKS / name)
        processor.save_pretrained(NETWORKS / name)


def features(folder, images):
    """Of images with values from 0 to 1, at the size that they have."""
    import torch

    is_timm = "architecture" in json.loads((folder / "config.json").read_bytes())
    with torch.inference_mode():
        x = torch.tensor(_normalised(folder, images)).permute(0, 3, 1, 2)
        return (_resnet18 if is_timm else _transformers)(folder, x).flatten(1).numpy()


def _normalised(folder, images):
    path = folder / "preprocessor_config.json"
    colours = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    colours |= json.loads(path.read_bytes()) if path.exists() else {}
    return np.float32((images - colours["image_mean"]) / colours["image_std"])


def _transformers(folder, x):
    import transformers

    network = transformers.AutoModel.from_pretrained(folder).eval()
    kind = network.config.model_type
    if kind in ("clip", "siglip"):
        return network.get_image_features(x, interpolate_pos_encoding=True).pooler_output
    if kind == "vit":  # Its pooler is a layer that the published networks never trained.
        return network(x, interpolate_pos_encoding=True).last_hidden_state[:, 0]
    resizing = {"interpolate_pos_encoding": True} if kind == "clip_vision_model" else {}
    return network(x, **resizing).pooler_output


def _resnet18(folder, x):
    """timm needs torchvision, so this is written in PyTorch's functions."""
    import torch

    functions = torch.nn.functional
    stored = safetensors.numpy.load_file(folder / "model.safetensors")
    weights = {name: torch.tensor(array) for name, array in stored.items()}

    def layer(x, conv, norm, stride):
        kernel = weights[f"{conv}.weight"]
        x = functions.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functions.batch_norm(x, *(weights[f"{norm}.{part}"] for part in parts))

    x = functions.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{number}" for stage in (1, 2, 3, 4) for number in (0, 1)):
        halves = f"{block}.downsample.0.weight" in weights
        y = layer(x, f"{block}.conv1", f"{block}.bn1", 1 + halves).relu()
        y = layer(y, f"{block}.conv2", f"{block}.bn2", 1)
        skip = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        x = (y + skip).relu()
    return x.mean((2, 3))


def main():
    from huggingface_hub import snapshot_download

    from anyway_jax.encoders.pretrained.files import PUBLISHED

    write_networks()
    stored = json.loads(STORED.read_bytes())
    for name in sys.argv[1:] or CASES:
        write, side = CASES[name]
        with tempfile.TemporaryDirectory() as scratch:
            if write:
                folder = write(Path(scratch))
            else:
                repository, commit = PUBLISHED[name]
                wanted = ["*config.json", "model.safetensors"]
                folder = Path(snapshot_download(repository, revision=commit, allow_patterns=wanted))
            stored[name] = [round(value, 5) for value in features(folder, image(side))[0].tolist()]
    lines = [f'  "{name}": {stored[name]}' for name in CASES]
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
