"""`bande_head()` and `dp_means(X)` without settings, on features that they were not trained with.

    python benchmarks/untrained_bande.py FOLDER CAR_PHOTOS

FOLDER keeps the features between calls. CAR_PHOTOS has a folder for each class. It needs DINOv2,
Omniglot and mini-ImageNet, and prints the tables of docs/clustering.md.
"""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from PIL import Image
from sklearn.cluster import HDBSCAN
from sklearn.datasets import load_digits
from sklearn.metrics import normalized_mutual_info_score
from tabulate import tabulate

import anyway_jax as aj
from anyway_jax.clustering import dp_means

EPISODES, SCALES, KEY = 200, (1.0, 0.01, 100.0), jax.random.key(0)
Labelled = tuple[np.ndarray, np.ndarray]


def _shots(count: int) -> str:
    return f"{count} shot{'s' * (count > 1)}"


TASKS = {  # Ways, classes under each label, shots of each, and unlabelled examples of each.
    **{_shots(shot): (5, 1, shot, 0) for shot in (1, 2, 5, 10, 20, 50)},
    "3 labels of three classes, 15 shots of each": (3, 3, 15, 0),
    **{f"{_shots(shot)}, with unlabelled": (5, 1, shot, 5) for shot in (1, 5, 10)},
}


def embedded(model: tuple, images: np.ndarray, labels: np.ndarray) -> Labelled:
    embed = functools.partial(jax.jit(model[0].embed), model[1])
    return np.concatenate([embed(part) for part in np.split(images, len(images) // 20)]), labels


def dinov2() -> tuple:
    learner = aj.protonet(aj.pretrained())
    return learner, learner.init(KEY, aj.Spec(input_shape=(84, 84, 3)))


def car_photos(folder: Path) -> Labelled:
    files = sorted(folder.glob("*/*.jpg"))
    images = np.stack([np.array(Image.open(file).convert("RGB")) for file in files])
    labels = np.unique([file.parent.name for file in files], return_inverse=True)[1]
    return embedded(dinov2(), images, labels)


def mini_imagenet() -> Labelled:
    split = aj.datasets.load_split("mini_imagenet", "test")
    rows = np.arange(len(split.labels)) % 600 < 70
    return embedded(dinov2(), split.images[rows], split.labels[rows])


def omniglot() -> Labelled:
    split = aj.datasets.load_split("omniglot", "test", image_size=32)
    rows = np.flatnonzero(split.labels % 4 == 0)[:5000]
    model = tuple(aj.load("variadic-omniglot"))
    return embedded(model, split.images[rows], split.labels[rows] // 4)


def kept(path: Path, make: Callable[[], Labelled]) -> Labelled:
    if not path.exists():
        np.savez(path, **dict(zip("xy", make(), strict=True)))
    with np.load(path) as file:
        return np.float32(file["x"]), file["y"]


@functools.cache
def accuracy_of(head: Callable[[], aj.Learner], way: int) -> Callable[..., jax.Array]:
    @jax.jit
    def accuracy(support: aj.Support, queries: jax.Array, labels: jax.Array) -> jax.Array:
        learner = head()
        variables = learner.init(KEY, aj.Spec(input_shape=queries.shape[1:]))
        found = learner.predict(variables, learner.adapt(variables, KEY, support), queries)
        return ((found.log_probs.argmax(1) == labels) & ~found.rejected).mean()

    return accuracy


def compare(data: Labelled, way: int, kinds: int, shot: int, unlabelled: int) -> str:
    """The rival's accuracy, and BANDE's lowest at any scale. With unlabelled examples, among
    them five other classes', the rival is BANDE without them. Otherwise it is the class means."""
    (x, y), random, queries = data, np.random.default_rng(0), 5
    if np.bincount(y).min() < shot + queries + unlabelled:
        return ""
    rival = accuracy_of(aj.bande_head if unlabelled else aj.protonet_head, way)
    scores = []
    for _ in range(EPISODES):
        classes = random.permutation(y.max() + 1)[: way * kinds + unlabelled]
        rows = [random.permutation(np.flatnonzero(y == one)) for one in classes]
        rows = np.stack([one[: shot + queries + unlabelled] for one in rows])
        known, labels = rows[: way * kinds], np.arange(way * kinds) // kinds
        examples, own = x[known[:, :shot].ravel()], np.repeat(labels, shot)
        asked, truth = x[known[:, shot : shot + queries].ravel()], np.repeat(labels, queries)
        pile = x[random.permutation(rows[:, shot + queries :].ravel())]
        scores.append([rival(aj.make_support(examples, own), asked, truth)])
        for scale in SCALES:
            support = aj.make_support(scale * examples, own, unlabelled=scale * pile)
            scores[-1].append(accuracy_of(aj.bande_head, way)(support, scale * asked, truth))
    means = 100 * np.mean(scores, 0)
    return f"{means[0]:.1f} → {means[1:].min():.1f}"


def unsupervised(data: Labelled) -> list[str]:
    """The NMI of each method on up to 1,000 points, of the first classes, in a random order."""
    rows = np.argsort(data[1], kind="stable")[:1000]
    x, y = (array[np.random.default_rng(0).permutation(rows)] for array in data)
    found = [np.asarray(dp_means(x).assignments), HDBSCAN(copy=True).fit_predict(x)]
    nmi = [f"{normalized_mutual_info_score(y, one):.2f} ({len(set(one) - {-1})})" for one in found]
    return [str(len(set(y))), *nmi]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("car_photos", type=Path)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    makers = {
        "Car photos": functools.partial(car_photos, options.car_photos),
        "mini-ImageNet": mini_imagenet,
        "Omniglot": omniglot,
        "Digits": functools.partial(load_digits, return_X_y=True),
    }
    sets = {name: kept(options.folder / f"{name}.npz", make) for name, make in makers.items()}
    rows = [[name, *unsupervised(data)] for name, data in sets.items()]
    print(tabulate(rows, ["NMI (clusters)", "Classes", "`dp_means`", "HDBSCAN"], "github"), "\n")
    rows = [[name, *(compare(one, *task) for one in sets.values())] for name, task in TASKS.items()]
    print(tabulate(rows, ["Accuracy in %", *sets], "github"))


if __name__ == "__main__":
    main()
