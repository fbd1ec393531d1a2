"""Compares every head on the shipped mini-ImageNet encoder, and writes results/heads.json.

    python benchmarks/heads.py [LINE ...]   # by default, the lines that have no record yet

Each image is embedded once. A line's settings are those of its candidates that do best on
validation classes, by the mean of the four 5-way tests.
"""

import functools
import itertools
import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags

import anyway_jax
from anyway_jax import evaluation, storage
from anyway_jax.cli.devices import define_device_flags, start_devices
from anyway_jax.evaluation.evaluator import Evaluator
from anyway_jax.runs.factories import find_factory

HEAD_RECORDS = Path(__file__).parents[1] / "results" / "heads.json"
MODEL = "variadic-mini-imagenet"
EPISODES, TUNING_EPISODES, META_DATASET_EPISODES, TIMED_EPISODES = 2000, 400, 600, 10_000
TESTS = {
    f"{name}_{shot}shot": evaluation.EpisodeShape(way=5, shot=shot, queries=15, imbalance=imbalance)
    for name, imbalance in (("balanced", 0.0), ("dirichlet", 2.0))
    for shot in (1, 5)
}
_TIM = {"support_weight": (0.1,), "confidence_weight": (0.1,)}
LINES: dict[str, tuple[str, dict[str, tuple[Any, ...]]]] = {
    "cosine": ("cosine", {}),
    "protonet": ("protonet", {}),
    "nearest_neighbour": ("nearest_neighbour", {}),
    "soft_kmeans": ("soft_kmeans", {}),
    "bande": ("bande", {}),
    "lda": ("lda", {"shrinkage": (2.0, 8.0, 32.0)}),
    "looks": ("looks", {}),
    "refined": ("refined", {}),
    "ridge": ("ridge", {"penalty": (0.01, 0.05, 0.25)}),
    "laplacian_shot": ("laplacian_shot", {"scale": (1.0, 5.0, 15.0), "weight": (0.7, 1.5)}),
    "pt_map": ("pt_map", {"power": (0.5, 1.0), "scale": (5.0, 10.0, 20.0)}),
    "tim": ("tim", {"alpha": (1.0,), **_TIM, "scale": (15.0, 30.0), "rate": (5e-4, 2e-3)}),
    "alpha_tim": ("tim", {"alpha": (2.0, 5.0), "scale": (15.0, 30.0), "rate": (5e-4, 2e-3)}),
}


@functools.cache
def embedded(split: str) -> anyway_jax.Pool:
    images = anyway_jax.datasets.load_split("mini_imagenet", split)
    pool = anyway_jax.make_pool(images.images, images.labels)
    features = evaluation.make_evaluator(*anyway_jax.load(MODEL), pool).embeddings
    return anyway_jax.make_pool(features[np.arange(len(images.labels))], images.labels)


def facing(split: str, name: str, settings: dict[str, Any]) -> Evaluator:
    head, pool = find_factory("eval.head", name)(**settings), embedded(split)
    variables = head.init(jax.random.key(0), anyway_jax.Spec(input_shape=pool.examples.shape[1:]))
    return evaluation.make_evaluator(head, variables, pool)


def five_way(evaluator: Evaluator, episodes: int) -> dict[str, dict[str, Any]]:
    run = functools.partial(evaluation.episodic, evaluator, episodes=episodes, seed=0)
    return {test: run(shape) for test, shape in TESTS.items()}


def measure(name: str, grid: dict[str, tuple[Any, ...]]) -> dict[str, Any]:
    candidates = [dict(zip(grid, one, strict=True)) for one in itertools.product(*grid.values())]
    validated = []
    for settings in candidates if len(candidates) > 1 else ():
        rows = five_way(facing("val", name, settings), TUNING_EPISODES).values()
        validated.append([settings, statistics.fmean(row["accuracy"] for row in rows)])
    chosen = candidates[int(np.argmax([score for _, score in validated] or [0]))]
    tested = facing("test", name, chosen)
    found = five_way(tested, EPISODES)
    found["meta_dataset"] = evaluation.meta_dataset(tested, episodes=META_DATASET_EPISODES, seed=0)
    start = time.perf_counter()
    evaluation.episodic(tested, TESTS["balanced_5shot"], episodes=TIMED_EPISODES, seed=0)
    return {
        "head": name,
        "settings": chosen,
        "transductive": tested.learner.transductive,
        "validated": validated,
        "seconds": round(time.perf_counter() - start, 1),
        "tests": {test: [row["accuracy"], row["ci95"]] for test, row in found.items()},
    }


def main() -> None:
    define_device_flags(options := flags.FlagValues())
    lines = options(sys.argv)[1:]
    start_devices(options)
    records = json.loads(HEAD_RECORDS.read_bytes()) if HEAD_RECORDS.exists() else {}
    for line in lines or [line for line in LINES if line not in records]:
        records[line] = measure(*LINES[line])
        rows = [f"{json.dumps(one)}: {json.dumps(records[one])}" for one in LINES if one in records]
        storage.write_text(HEAD_RECORDS, "{\n" + ",\n".join(rows) + "\n}\n")
        print(line, records[line], flush=True)


if __name__ == "__main__":
    main()
