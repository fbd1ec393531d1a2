"""The photo sorter's defaults against centroids, logistic regression and HDBSCAN.

    python benchmarks/photos.py [--split test] [--episodes 100] [--encoders NAME...]

An episode has 10 known classes and 5 unknown ones, and a pile of 20 images of each. Every method
sees the same L2-normalised embeddings, and is scored on the pile. The sorter runs
with its defaults. "Fresh" images are of the known classes, and were not in the pile.

With --encoders, it compares those networks instead: a row for each, with the sorter's accuracy in
the same episodes of cars, and the images a second from JPEG files to embeddings, once compiled.
"""

import argparse
import collections
import dataclasses
import os
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
from photos_data import SETS, photos
from sklearn.cluster import HDBSCAN
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import normalized_mutual_info_score, roc_auc_score
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from anyway_jax.evaluation.protocols import mean_and_ci95
from anyway_jax.photos.answers.album import Album
from anyway_jax.photos.embedding.encoder import DEFAULT_ENCODER, Encoder, open_encoder
from anyway_jax.photos.embedding.images import Photos, embed_images
from anyway_jax.photos.model.clusters import group_unknown
from anyway_jax.photos.model.training import PhotoModel
from anyway_jax.tuning import tune_process

KNOWN, UNKNOWN, PILE, FRESH = 10, 5, 20, 10
PENALTIES = (1, 100)
RATES = (0.05, 0.1, 0.2)


def embedded(encoder: Encoder, classes: list[list[Path]]) -> tuple[Photos, np.ndarray]:
    """Every image, and the number of its class."""
    paths = [path for members in classes for path in members]
    labels = [number for number, members in enumerate(classes) for _ in members]
    found = embed_images(encoder, paths)
    return found, np.array(labels)[found.rows]


def draw(labels: np.ndarray, shot: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The rows of the labelled images, of the pile, and of the fresh images."""
    chosen = rng.permutation(labels.max() + 1)[: KNOWN + UNKNOWN]
    rows = [rng.permutation(np.flatnonzero(labels == number)) for number in chosen]
    return [
        np.concatenate([r[PILE : PILE + shot] for r in rows[:KNOWN]]),
        rng.permutation(np.concatenate([r[:PILE] for r in rows])),
        np.concatenate([r[PILE + shot :][:FRESH] for r in rows[:KNOWN]]),
    ]


def fitted(
    data: Photos, labels: np.ndarray, encoder: Encoder, shots: np.ndarray, pile: np.ndarray
) -> PhotoModel:
    album = Album(encoder=encoder)
    album.add(data.take([*shots, *pile]))
    album.log.add_labels("benchmark", {data.keys[row]: int(labels[row]) for row in shots})
    return album.fit()[0]


def accuracy(
    data: Photos, labels: np.ndarray, encoder: Encoder, shot: int, seed: int
) -> dict[str, float]:
    """The first of `episode`'s figures alone."""
    shots, pile, _ = draw(labels, shot, np.random.default_rng(seed))
    model, known = fitted(data, labels, encoder, shots, pile), np.isin(labels[pile], labels[shots])
    guesses = model.classes[model.sorter.judge(data.features[pile]).best]
    return {"accuracy": np.mean((guesses == labels[pile])[known])}


def episode(
    data: Photos, labels: np.ndarray, encoder: Encoder, shot: int, seed: int
) -> dict[str, float]:
    """One episode's figures, by name."""
    x = normalize(data.features)
    shots, pile, fresh = draw(labels, shot, np.random.default_rng(seed))
    classes, truth = np.unique(labels[shots]), labels[pile]
    known = np.isin(truth, classes)
    model = fitted(data, labels, encoder, shots, pile)
    verdicts = model.sorter.judge(data.features[pile])
    cosines = x[pile] @ normalize([x[shots][labels[shots] == c].mean(0) for c in classes]).T

    guesses = {"sorter": model.classes[verdicts.best], "centroid": classes[cosines.argmax(1)]}
    for c in PENALTIES:
        regression = LogisticRegression(C=c, max_iter=1000).fit(x[shots], labels[shots])
        guesses[f"logistic C={c}"] = regression.predict(x[pile])
    figures = {f"accuracy: {name}": np.mean((g == truth)[known]) for name, g in guesses.items()}
    figures["AUROC: sorter"] = roc_auc_score(known, verdicts.familiarity)
    figures["AUROC: centroid"] = roc_auc_score(known, cosines.max(1))

    # Both group the truly unknown images. HDBSCAN's noise counts as one group, or as one each.
    groups = group_unknown(model.sorter, data.features[pile], known)[~known]
    dense = HDBSCAN(copy=True).fit_predict(x[pile][~known])
    apart = np.where(dense < 0, -1 - np.arange(len(dense)), dense)
    for name, found in {"sorter": groups, "HDBSCAN": dense, "HDBSCAN, noise apart": apart}.items():
        figures[f"NMI: {name}"] = normalized_mutual_info_score(truth[~known], found)
    figures["chose the pile"] = model.summary.uses_unlabelled
    figures["chose the neighbours head"] = model.summary.head == "neighbours"
    figures["unknown found at 5%"] = 1 - verdicts.known[~known].mean()

    for rate in RATES:
        model = model.at_rate(rate)
        for name, rows in {"pile": pile[known], "fresh": fresh}.items():
            lost = ~model.sorter.judge(data.features[rows]).known
            figures[f"lost at {rate:.0%}: {name}"] = lost.mean()
    return figures


def measured(
    data: tuple, encoder: Encoder, shot: int, episodes: int, figures: Callable = episode
) -> dict[str, str]:
    """Each figure's mean and interval, in per cent."""
    with threadpool_limits(1):
        runs = [figures(*data, encoder, shot, seed) for seed in range(episodes)]
    found = {figure: mean_and_ci95([100 * run[figure] for run in runs]) for figure in runs[0]}
    return {figure: f"{mean:.1f} ± {half or 0:.1f}" for figure, (mean, half) in found.items()}


def compare_encoders(names: list[str], split: str, episodes: int, exact: bool) -> None:
    classes = photos(split, "car photos" if split == "test" else "Cars")
    print("| Network | 1 shot, % | 5 shots, % | Images a second |\n" + "| --- " * 4 + "|")
    for name in names:
        encoder = open_encoder(name)
        encoder = dataclasses.replace(encoder, rounded_by="" if exact else encoder.rounded_by)
        embed_afresh(encoder, classes[:1])  # Compiles it.
        start = time.perf_counter()
        data = embed_afresh(encoder, classes)
        speed = len(data[1]) / (time.perf_counter() - start)
        cells = [measured(data, encoder, shot, episodes, accuracy)["accuracy"] for shot in (1, 5)]
        print(f"| {name} | {' | '.join(cells)} | {speed:.1f} |", flush=True)


def embed_afresh(encoder: Encoder, classes: list[list[Path]]) -> tuple[Photos, np.ndarray]:
    """`embedded`, with an empty cache."""
    with (
        tempfile.TemporaryDirectory() as empty,
        mock.patch.dict(os.environ, ANYWAY_CACHE_DIR=empty),
    ):
        return embedded(encoder, classes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=SETS, default="test")
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--encoders", nargs="+", metavar="NAME")
    parser.add_argument("--float32", action="store_true", help="those, without bfloat16 products")
    options = parser.parse_args()
    tune_process()
    warnings.filterwarnings("ignore", "The number of unique classes")
    if options.encoders:
        compare_encoders(options.encoders, options.split, options.episodes, options.float32)
        return
    encoder = open_encoder(DEFAULT_ENCODER)
    for name in SETS[options.split]:
        data = embedded(encoder, photos(options.split, name))
        table = collections.defaultdict(dict)
        for shot in (1, 3, 5):
            for figure, cell in measured(data, encoder, shot, options.episodes).items():
                table[figure][shot] = cell
        print(
            f"\n| {name}, {options.split}, % | 1 shot | 3 shots | 5 shots |\n" + "| --- " * 4 + "|"
        )
        for figure, cells in table.items():
            print(
                f"| {figure} | " + " | ".join(cells.get(s, "") for s in (1, 3, 5)) + " |",
                flush=True,
            )


if __name__ == "__main__":
    main()
