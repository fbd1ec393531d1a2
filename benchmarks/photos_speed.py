"""The photo sorter's speed and memory.

    python benchmarks/photos_speed.py [embedding] [memory] [scale]

embedding  From JPEG files to DINOv2-small embeddings, against Transformers in PyTorch and in ONNX
           Runtime (pip install transformers onnx onnxruntime). All sides take turns in one process.
memory     The peak memory of embedding more and more photos. The network is a one-layer stand-in,
           since its own memory does not depend on their number.
scale      Fitting and predicting from synthetic embeddings: 1,000 classes with 5 labels each, and
           45,000 unlabelled images, of which a tenth are of 100 other classes.
"""

import copy
import dataclasses
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
from photos_data import photos
from PIL import Image

from anyway_jax import FewShotClassifier
from anyway_jax.encoders.pretrained.module import download
from anyway_jax.photos.embedding.encoder import Encoder, open_encoder
from anyway_jax.photos.embedding.images import embed_images
from anyway_jax.tuning import tune_process

NETWORK, IMAGES, ROUNDS = "dinov2-small", 32, 5
Embedder = Callable[[list[Path]], np.ndarray]


def peers(folder: Path) -> dict[str, Embedder]:
    """What a user would script."""
    import onnxruntime
    import torch
    import transformers

    network = transformers.AutoModel.from_pretrained(download(NETWORK)).eval()
    halved, file = copy.deepcopy(network).bfloat16(), str(folder / "network.onnx")
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    torch.onnx.export(network, (torch.zeros(1, 3, 224, 224),), file, dynamo=False)
    session = onnxruntime.InferenceSession(file)

    def in_onnx(x: torch.Tensor) -> torch.Tensor:
        return torch.tensor(session.run(None, {session.get_inputs()[0].name: x.numpy()})[1])

    @torch.inference_mode()
    def embed(run: Callable, batch: int, paths: list[Path]) -> np.ndarray:
        pixels = np.stack([Image.open(path).convert("RGB").resize((224, 224)) for path in paths])
        images = ((torch.tensor(pixels) / 255 - mean) / std).permute(0, 3, 1, 2).contiguous()
        return torch.cat([run(part) for part in images.split(batch)]).float().numpy()

    runs = {
        "PyTorch": lambda x: network(x).pooler_output,
        "PyTorch in bfloat16": lambda x: halved(x.bfloat16()).pooler_output,
    }
    sides = {f"{k}, batch {n}": partial(embed, run, n) for k, run in runs.items() for n in (1, 8)}
    return sides | {"ONNX Runtime": partial(embed, in_onnx, 1)}


def embedding() -> None:
    tune_process()
    paths, encoder = photos("test", "car photos")[0][:IMAGES], open_encoder(NETWORK)

    def ours(encoder: Encoder, paths: list[Path]) -> np.ndarray:
        with tempfile.TemporaryDirectory() as empty:
            os.environ["ANYWAY_CACHE_DIR"] = empty
            return embed_images(encoder, paths).features

    sides = {"Ours": partial(ours, encoder)}
    sides["Ours in float32"] = partial(ours, dataclasses.replace(encoder, rounded_by=""))
    with tempfile.TemporaryDirectory() as folder:
        sides |= peers(Path(folder))
    first = {name: embed(paths[:8]) for name, embed in sides.items()}
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(ROUNDS):
        for name, embed in sides.items():
            time.sleep(0.3)  # The last side's threads may still be spinning.
            start = time.perf_counter()
            embed(paths)
            seconds[name].append(time.perf_counter() - start)
    print("| Side | Images a second | Ratio | Distance from PyTorch's |\n" + "| --- " * 4 + "|")
    exact = first["PyTorch, batch 1"]
    for name, own in seconds.items():
        ratio = np.median(np.divide(own, seconds["Ours"]))
        gap = np.linalg.norm(first[name] - exact) / np.linalg.norm(exact)
        print(f"| {name} | {len(paths) / np.median(own):.1f} | {ratio:.2f} | {gap:.0e} |")


def memory() -> None:
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.encoders.tiny_networks import write_dinov2

    jpeg = photos("test", "car photos")[0][0].read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ANYWAY_CACHE_DIR"] = folder
        encoder = open_encoder(write_dinov2(Path(folder, "network")))
        for count in (300, 3000):
            paths = [Path(folder, f"{count}-{number}.jpg") for number in range(count)]
            for path in paths:
                path.write_bytes(jpeg + path.name.encode())  # New content for the cache.
            embed_images(encoder, paths)
            print(f"{count} photos: peak {peak_memory() / 1e6:.0f} MB", flush=True)


def peak_memory() -> int:
    """In bytes."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def scale() -> None:
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((1100, 384), np.float32)
    truth = np.concatenate(
        [np.arange(5000) // 5, np.arange(40_500) % 1000, 1000 + np.arange(4500) % 100]
    )
    x = centres[truth] + rng.standard_normal((len(truth), 384), np.float32)
    y = np.where(np.arange(len(truth)) < 5000, truth, -1)
    start = time.perf_counter()
    classifier = FewShotClassifier(None).fit(x, y)
    fitted = time.perf_counter()
    right = classifier.predict(x[5000:]) == truth[5000:]
    predicted = time.perf_counter()
    groups = classifier.discover(x[5000:])
    print(
        f"fit {fitted - start:.1f} s, predict {predicted - fitted:.1f} s, "
        f"discover {time.perf_counter() - predicted:.1f} s ({groups.max() + 1} groups), "
        f"accuracy {right[:40_500].mean():.1%}, peak {peak_memory() / 1e6:.0f} MB\n"
        f"{classifier.choice_}"
    )


if __name__ == "__main__":
    parts = {"memory": memory, "scale": scale, "embedding": embedding}
    for part in sys.argv[1:] or parts:
        with mock.patch.dict(os.environ):  # Each part may move the cache.
            parts[part]()
