"""Simulates a truthful user who answers until the page says that more answers no longer help.

python benchmarks/stopping.py [--split val] [--draws 10]

A pile has 40 photos of each of 10 classes, and no labels. The user then answers 30 more, to show
what those would have gained. The figures are the shares of photos whose best class is right.
"""

import argparse
import hashlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from photos_data import SETS, photos

from anyway_jax import FewShotClassifier
from anyway_jax.evaluation.protocols import mean_and_ci95
from anyway_jax.photos.app.session import Session
from anyway_jax.photos.embedding.encoder import open_encoder
from anyway_jax.photos.pile import Pile

CLASSES, EACH, MORE = 10, 40, 30


def answering(classes: list[np.ndarray], seed: int) -> Iterator[dict]:
    """The page's state after each answer, with the share that is "right"."""
    random = np.random.default_rng(seed)
    drawn = [random.permutation(classes[one])[:EACH] for one in random.permutation(len(classes))]
    features = np.concatenate(drawn[:CLASSES])
    truth = np.repeat(np.arange(CLASSES), [len(own) for own in drawn[:CLASSES]])
    pile = Pile(
        paths=[Path(__file__)] * len(truth),
        places=range(len(truth)),
        names=[__file__] * len(truth),
        keys=[hashlib.sha256(row.tobytes()).digest() for row in features],
        features=features,
        boxes=[None] * len(truth),
        skipped=[],
    )
    with tempfile.TemporaryDirectory() as folder:
        session = Session(Path(folder, "model"), open_encoder("dinov2-small"), pile)
        state = session.state()
        while state["questions"]:
            row = state["questions"][0]["row"]
            name = str(truth[row])
            session.change([{"do": "label", "in": "question", "rows": [row], "name": name}])
            state = session.state()
            best = np.array([int(one["name"]) for one in state["classes"]])[state["model"]["best"]]
            yield state | {"right": np.mean((np.array(state["label"]) >= 0) | (best == truth))}


def simulate(classes: list[np.ndarray], seed: int) -> tuple[float, float, float]:
    """The answers until the page says so, and the percentage that is right then and later."""
    shares, stop = [], 0
    for state in answering(classes, seed):
        shares.append(100 * state["right"])
        stop = stop or len(shares) * state["settled"]
        if stop and len(shares) == stop + MORE:
            break
    stop = stop or len(shares)
    return stop, shares[stop - 1], shares[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=list(SETS), default="test")
    parser.add_argument("--draws", type=int, default=10)
    options = parser.parse_args()
    for name in SETS[options.split]:
        classes = [
            FewShotClassifier("dinov2-small").transform(files)
            for files in photos(options.split, name)
        ]
        runs = np.array([simulate(classes, seed) for seed in range(options.draws)])
        figures = [f"{mean:.1f} ± {ci or 0:.1f}" for mean, ci in map(mean_and_ci95, runs.T)]
        print("{}: {} answers, {}% right then, {}% later".format(name, *figures), flush=True)


if __name__ == "__main__":
    main()
