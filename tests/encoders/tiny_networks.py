"""Folders that look like the hub's, with tiny networks of random weights. No PyTorch is needed."""

import json

import numpy as np
import safetensors.numpy


def write_dinov2(folder, *, seed=0, width=32, depth=1, patch=56, grid=5, swiglu=False):
    rng, tensors = np.random.default_rng(seed), {}

    def layer(name, *shape):
        scale = np.prod(shape[1:]) ** -0.5
        tensors[f"{name}.weight"] = rng.normal(0, scale, shape) if shape[1:] else positive(shape)
        tensors[f"{name}.bias"] = rng.normal(0, 0.1, shape[0])

    def positive(shape):
        return rng.uniform(0.5, 1.5, shape)

    tensors["embeddings.cls_token"] = rng.normal(0, 0.1, (1, 1, width))
    tensors["embeddings.mask_token"] = np.zeros((1, width))
    tensors["embeddings.position_embeddings"] = rng.normal(0, 0.3, (1, 1 + grid**2, width))
    layer("embeddings.patch_embeddings.projection", width, 3, patch, patch)
    layer("layernorm", width)
    for index in range(depth):
        block = f"encoder.layer.{index}"
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layer(f"{block}.attention.{name}", width, width)
        for i in (1, 2):
            layer(f"{block}.norm{i}", width)
            tensors[f"{block}.layer_scale{i}.lambda1"] = positive(width)
        hidden = 48 if swiglu else 2 * width
        layer(f"{block}.mlp.{'weights_in' if swiglu else 'fc1'}", hidden * (1 + swiglu), width)
        layer(f"{block}.mlp.{'weights_out' if swiglu else 'fc2'}", width, hidden)
    config = {
        "model_type": "dinov2",
        "hidden_size": width,
        "num_hidden_layers": depth,
        "num_attention_heads": 2,
        "mlp_ratio": 2,
        "patch_size": patch,
        "image_size": grid * patch,
        "use_swiglu_ffn": swiglu,
    }
    return _write(folder, config, tensors)


def write_resnet(folder):
    rng, tensors = np.random.default_rng(0), {}

    def layer(name, outputs, inputs, size):
        shape = (outputs, inputs, size, size)
        tensors[f"{name}.convolution.weight"] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        for part in ("weight", "running_var"):
            tensors[f"{name}.normalization.{part}"] = rng.uniform(0.5, 1.5, outputs)
        for part in ("bias", "running_mean"):
            tensors[f"{name}.normalization.{part}"] = rng.normal(0, 0.1, outputs)

    layer("embedder.embedder", 8, 3, 7)
    for stage, (inputs, outputs) in enumerate([(8, 8), (8, 16)]):
        block = f"encoder.stages.{stage}.layers.0"
        layer(f"{block}.layer.0", outputs // 4, inputs, 1)
        layer(f"{block}.layer.1", outputs // 4, outputs // 4, 3)
        layer(f"{block}.layer.2", outputs, outputs // 4, 1)
    layer("encoder.stages.1.layers.0.shortcut", 16, 8, 1)
    config = {
        "model_type": "resnet",
        "embedding_size": 8,
        "hidden_sizes": [8, 16],
        "depths": [1, 1],
    }
    return _write(folder, config, tensors)


def _write(folder, config, tensors):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    arrays = {name: np.asarray(array, np.float32) for name, array in tensors.items()}
    safetensors.numpy.save_file(arrays, folder / "model.safetensors", metadata={"format": "pt"})
    return folder
