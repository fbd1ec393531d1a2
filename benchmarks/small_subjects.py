"""Measures boxes and tiles where the subject is a sixth as wide as a scene that never changes.

python benchmarks/small_subjects.py [--split val] [--tiles 3 4]

Each photo is one of mini-ImageNet, pasted at a random place into scikit-learn's sample photo of a
temple. There are 10 classes of 15 photos, of which 5 are labelled, in 30 random draws.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from photos_data import SETS, photos
from PIL import Image
from sklearn.datasets import load_sample_image

from anyway_jax import FewShotClassifier
from anyway_jax.evaluation.protocols import mean_and_ci95
from anyway_jax.photos.embedding.boxes import Box
from anyway_jax.photos.embedding.encoder import open_encoder, tiled
from anyway_jax.photos.embedding.images import embed_images

CLASSES, EACH, SHOTS, DRAWS, SIDE = 10, 15, 5, 30, 84
TRUTH = np.repeat(np.arange(CLASSES), EACH)


def subjects(split: str) -> list[Path]:
    return [path for own in photos(split, "mini-ImageNet")[:CLASSES] for path in own[:EACH]]


def scenes(files: list[Path], folder: Path) -> dict[Path, Box]:
    """Writes the scenes, and returns each one's box."""
    scene = Image.fromarray(load_sample_image("china.jpg")).resize((6 * SIDE, 4 * SIDE))
    boxes, random = {}, np.random.default_rng(0)
    for number, file in enumerate(files):
        x, y = (int(random.integers(side - SIDE)) for side in scene.size)
        picture, path = scene.copy(), (folder / f"{number}.png").resolve()
        picture.paste(Image.open(file).resize((SIDE, SIDE)), (x, y))
        picture.save(path)
        boxes[path] = Box(x, y, SIDE, SIDE)
    return boxes


def accuracy(features: np.ndarray) -> str:
    scores = []
    for seed in range(DRAWS):
        labelled = np.tile(np.random.default_rng(seed).permutation(EACH) < SHOTS, CLASSES)
        model = FewShotClassifier(None, reject_rate=0).fit(features, np.where(labelled, TRUTH, -1))
        scores.append(100 * model.score(features[~labelled], TRUTH[~labelled]))
    return "{:.1f} ± {:.1f}".format(*mean_and_ci95(scores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=list(SETS), default="test")
    parser.add_argument("--tiles", type=int, nargs="*", default=[4])
    options = parser.parse_args()
    encoder, files = open_encoder("dinov2-small"), subjects(options.split)
    with tempfile.TemporaryDirectory() as folder:
        boxes = scenes(files, Path(folder))
        lines = {
            "The subject alone": (encoder, files, None),
            "The whole scene": (encoder, list(boxes), None),
            "--boxes": (encoder, list(boxes), boxes),
            **{f"--tiles={n}": (tiled(encoder, n), list(boxes), None) for n in options.tiles},
        }
        for name, arguments in lines.items():
            began = time.perf_counter()
            features = embed_images(*arguments).features
            seconds = time.perf_counter() - began
            print(f"| {name} | {accuracy(features)} | embedded in {seconds:.0f} s |", flush=True)


if __name__ == "__main__":
    main()
