"""Made-up photos and embeddings with a known answer."""

import numpy as np
from PIL import Image


def picture(kind, number):
    """A 4 by 4 mosaic: the kind's own colours, with noise of this picture's own."""
    colours = np.random.default_rng(kind).uniform(0, 255, (4, 4, 3))
    noisy = colours + np.random.default_rng([kind, number]).normal(0, 40, colours.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).resize((48, 32), Image.NEAREST)


def save_pictures(folder, kind, numbers, ending=".png"):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{kind}-{number}{ending}" for number in numbers]
    for path, number in zip(paths, numbers, strict=True):
        picture(kind, number).save(path)
    return paths


def blobs(kinds, each, *, noise=0.7, seed=0, width=64):
    """`each` embeddings of each kind, and their kinds. A kind's centre never changes."""
    centres = np.stack([np.random.default_rng([7, kind]).normal(size=width) for kind in kinds])
    spread = np.random.default_rng(seed).normal(0, noise, (len(kinds) * each, width))
    return np.repeat(centres, each, 0) + spread, np.repeat(kinds, each)
