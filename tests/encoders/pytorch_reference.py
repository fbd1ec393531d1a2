"""What PyTorch computes from the same weights. It needs the `benchmark` extra.

`python -m tests.encoders.pytorch_reference` writes `pytorch_features.json`, which lets the tests
compare with PyTorch where it is not installed.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy

from tests.encoders.tiny_networks import write_dinov2, write_resnet

STORED = Path(__file__).with_name("pytorch_features.json")
CASES = {
    "dinov2": (lambda folder: write_dinov2(folder, depth=2, patch=4, grid=5), 12),
    "dinov2 with SwiGLU": (
        lambda folder: write_dinov2(folder, depth=2, patch=4, grid=5, swiglu=True),
        30,
    ),
    "bottleneck resnet": (write_resnet, 33),
    "dinov2-small": (None, 56),
    "resnet18": (None, 64),
}
"""How a tiny network is written, or None for a published one, and the side of its image."""


def image(side):
    return np.random.default_rng(0).random((1, side, side, 3), np.float32)


def features(folder, side):
    import torch

    mean, std = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
    is_timm = "architecture" in json.loads((folder / "config.json").read_bytes())
    with torch.inference_mode():
        x = torch.tensor((image(side) - mean) / std).permute(0, 3, 1, 2)
        return (_resnet18 if is_timm else _transformers)(folder, x).flatten().numpy()


def _transformers(folder, x):
    import transformers

    return transformers.AutoModel.from_pretrained(folder).eval()(x).pooler_output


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
    from anyway_jax.encoders.pretrained.files import locate

    lines = []
    for name, (write, side) in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            found = features(write(Path(scratch)) if write else locate(name).folder, side)
        lines.append(f'  "{name}": {[round(value, 5) for value in found.tolist()]}')
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
