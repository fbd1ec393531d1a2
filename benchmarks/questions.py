"""Simulates a truthful user who answers our questions, random ones, or the closest calls.

python benchmarks/questions.py [--split val] [--draws 30]

A pile has 40 photos of each of 10 classes (30 for the validation classes of Cars). Either 7 classes
start with 3 labels, or none does. The model is fitted again after every five answers. The figure
is the share of all photos that then have the right label.
"""

import argparse
import warnings
from collections.abc import Callable

import numpy as np
from photos_data import SETS, photos
from tabulate import tabulate

from anyway_jax import FewShotClassifier
from anyway_jax.evaluation.protocols import mean_and_ci95

CLASSES, EACH, ROUND = 10, 40, 5
STARTS = {"3 labels for 7 classes": (7, 15), "no labels": (0, 20)}

Ask = Callable[[FewShotClassifier, np.ndarray, np.random.Generator], np.ndarray]


def ours(model: FewShotClassifier, pile: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return model.suggest(pile, ROUND)


def at_random(
    model: FewShotClassifier, pile: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    return random.permutation(len(pile))[:ROUND]


def close_calls(
    model: FewShotClassifier, pile: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    if len(getattr(model, "classes_", ())) < 2:
        return at_random(model, pile, random)
    top = np.sort(model.predict_proba(pile), 1)
    return np.argsort(top[:, -1] - top[:, -2])[:ROUND]


ASKERS: dict[str, Ask] = {"ours": ours, "random": at_random, "close calls": close_calls}


def simulate(
    classes: list[np.ndarray], ask: Ask, named: int, answers: int, seed: int
) -> list[float]:
    """The share of right labels at the start, and after each round."""
    random = np.random.default_rng(seed)
    drawn = [random.permutation(classes[one])[:EACH] for one in random.permutation(len(classes))]
    features, truth = np.concatenate(drawn[:CLASSES]), np.repeat(np.arange(CLASSES), len(drawn[0]))
    labelled = (truth < named) & (np.arange(len(truth)) % len(drawn[0]) < 3)
    shares, model = [], FewShotClassifier(encoder=None)
    for given in range(0, answers + 1, ROUND):
        if given:
            rest = np.flatnonzero(~labelled)
            labelled[rest[ask(model, features[rest], random)]] = True
        if labelled.any():
            model.fit(features, np.where(labelled, truth, -1))
        shares.append(
            np.mean(labelled | (model.predict(features) == truth)) if labelled.any() else 0
        )
    return shares


def embedded(split: str, name: str) -> list[np.ndarray]:
    return [FewShotClassifier("dinov2-small").transform(files) for files in photos(split, name)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=list(SETS), default="test")
    parser.add_argument("--draws", type=int, default=30)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Too few labels")
    for name in SETS[options.split]:
        classes = embedded(options.split, name)
        for start, (named, answers) in STARTS.items():
            rows = []
            for asker, ask in ASKERS.items():
                runs = [simulate(classes, ask, named, answers, s) for s in range(options.draws)]
                figures = map(mean_and_ci95, 100 * np.array(runs).T)
                rows.append([asker, *(f"{mean:.1f} ± {ci or 0:.1f}" for mean, ci in figures)])
            headers = [f"{name}, {start}", *(f"{n} answers" for n in range(0, answers + 1, ROUND))]
            print(tabulate(rows, headers, "github"), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
