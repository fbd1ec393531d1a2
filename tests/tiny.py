"""Tiny encoders, data and configs, which compile in a moment."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from PIL import Image

import anyway_jax
from anyway_jax.runs.factories import BUILT_IN, find_factory
from anyway_jax.training.metrics_log import read_metrics

SHAPE = (4, 4, 1)


class Tiny(nn.Module):
    """One dense layer with batch norm. Smooth, so finite differences are exact enough."""

    features: int = 6

    @nn.compact
    def __call__(self, x, *, mask, train):
        x = nn.Dense(self.features, use_bias=False)(x.reshape(len(x), np.prod(x.shape[1:])))
        return jnp.tanh(anyway_jax.BatchNorm()(x, mask=mask, train=train))


def learner(name, **settings):
    """A built-in learner or head on the tiny encoder."""
    factory = find_factory("learner", name)
    if name in BUILT_IN["head"]:
        return anyway_jax.metric_learner(Tiny(), factory(**settings))
    return factory(Tiny(), **settings)


def arrays(classes=12, size=10, seed=0, shape=SHAPE, noise=1.0):
    """Images whose first half shows the class, and whose second half is noise."""
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(classes), size)
    pixels = random.random((classes, np.prod(shape)))[labels]
    half = pixels.shape[1] // 2
    pixels[:, :half] = 0.4 + 0.2 * pixels[:, :half] + random.normal(0, 0.01, (len(labels), half))
    pixels[:, half:] = noise * random.random((len(labels), half))
    return (255 * pixels).astype(np.uint8).reshape(-1, *shape), labels


def episode(way=3, shot=2, queries=2, seed=0):
    images, labels = arrays(way, shot + queries, seed)
    first = np.arange(len(labels)) % (shot + queries) < shot
    support = anyway_jax.make_support(images[first], labels[first])
    return anyway_jax.make_episode(
        support, images[~first], labels[~first], class_ids=np.arange(way)
    )


def write_folder(root, sizes=None, size=8, noise=0.05):
    """A tree of train, val and test class folders."""
    for seed, (split, classes) in enumerate((sizes or {"train": 8, "val": 5, "test": 6}).items()):
        for row, (image, label) in enumerate(
            zip(*arrays(classes, size, seed, noise=noise), strict=True)
        ):
            folder = root / split / f"{split}{label}"
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[..., 0]).save(folder / f"{row}.png")
    return root


def config(data, **changes):
    """A run of a few steps on `write_folder`'s data. Write dots in keys as double underscores."""
    return anyway_jax.make_config(
        {
            "encoder.name": f"{__file__}:Tiny",
            "learner": {"name": "maml", "outputs": 6},
            "data": {"name": "folder", "dir": str(data), "image_size": 4},
            "optimizer.learning_rate": 0.02,
            "train": {"steps": 20, "ways": (3,), "queries": 2, "meta_batch": 2, "log_every": 4},
            "val": {"every": 5, "episodes": 8},
            "eval": {"ways": (3,), "queries": 2, "episodes": 8},
        },
        {key.replace("__", "."): value for key, value in changes.items()},
    )


def write_config(path, config):
    """The config as a file for --config."""
    path.write_text(f"def get_config():\n    return {config.to_dict()!r}\n", encoding="utf-8")
    return path


def history(folder):
    """A run's metrics without their timings."""
    rows = read_metrics(folder / "metrics.jsonl")
    return [{k: v for k, v in row.items() if k != "seconds_per_step"} for row in rows]


def contents(folder):
    return {
        path.relative_to(folder): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.suffix != ".lock"
    }
