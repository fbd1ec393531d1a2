"""Chooses the inner step sizes of MAML's rivals on validation classes, before they are trained.

    python benchmarks/inner_rates.py   # writes results/inner_rates.json; configs/ has the winners

Each method starts from the shipped encoder and a new head. A pair of step sizes, for the encoder
and for the head, is scored by the queries' loss on the same 5-way 1-shot episodes. Meta-SGD and the
rates per layer are plain MAML until they are trained, so they take its sizes.
"""

import dataclasses
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import anyway_jax
from anyway_jax import storage
from anyway_jax.episodes.episode import map_examples
from anyway_jax.evaluation.evaluator import draw_blocks
from anyway_jax.methods.learner import stack_of
from anyway_jax.runs.building import build_learner
from anyway_jax.runs.config import complete, settings_from
from anyway_jax.runs.warm_start import warm_started
from anyway_jax.training.state import initial_state

RECORD = Path(__file__).parents[1] / "results" / "inner_rates.json"
EPISODES, SHAPE = 40, anyway_jax.EpisodeShape(way=5, shot=1, queries=4)
BOTH = (0.003, 0.03, 0.3), (0.1, 0.3, 1.0, 3.0)
GRIDS = {
    **dict.fromkeys(("amaml:mini_imagenet_plain", "fmaml:mini_imagenet_plain"), BOTH),
    **dict.fromkeys(("anil:mini_imagenet", "anil:mini_imagenet_fixed"), ((0.0,), BOTH[1])),
    **dict.fromkeys(
        ("boil:mini_imagenet", "boil:mini_imagenet_fixed"), ((0.3, 1, 3, 10, 30), (0,))
    ),
    "unicorn:mini_imagenet": BOTH,
}


def losses(preset: str, images: Any, maps: dict[str, Any]) -> Iterator[list[float]]:
    settings = settings_from(complete(anyway_jax.load_config(preset)))
    learner, spec = build_learner(settings), anyway_jax.Spec(input_shape=images.shape[1:])
    state = initial_state(learner, settings.optimizer.build(), spec, 0)
    variables = jax.device_put(warm_started(state, settings.train.init_from).variables)
    if "episodes" not in maps:  # The fixed blocks are the same for every method.
        stem = jax.jit(stack_of(learner).stem)
        maps["episodes"] = map_examples(
            lambda rows: np.stack([stem(variables, images[one]) for one in rows]), maps["rows"]
        )

    @jax.jit
    def score(variables: Any, rates: Any, key: Any, episode: Any) -> tuple[Any, Any]:
        changed = settings.learner | dict(
            zip(("inner_rate", "head_rate_per_way"), rates, strict=True)
        )
        head = stack_of(build_learner(dataclasses.replace(settings, learner=changed))).head
        loss, aux = head.loss(variables, key, episode)
        return loss, aux.metrics["accuracy"]

    episodes = [jax.tree.map(lambda x, n=n: x[n], maps["episodes"]) for n in range(EPISODES)]
    for rates in itertools.product(*GRIDS[preset]):
        tried = [
            score(variables, np.float32(rates), jax.random.key(n), one)
            for n, one in enumerate(episodes)
        ]
        yield [*rates, *np.mean(jax.device_get(tried), 0, float).round(4).tolist()]


def main() -> None:
    split = anyway_jax.datasets.load_split("mini_imagenet", "val")
    index = anyway_jax.make_pool(split.images[:, :1, :1], split.labels).index
    [(_, rows)], records = draw_blocks(index, SHAPE, EPISODES, 0), []
    maps = {"rows": rows}
    for preset in GRIDS:
        found = sorted(losses(preset, split.images, maps), key=lambda row: row[2])
        records.append(f"{json.dumps(preset)}: {json.dumps(found)}")
        print(preset, "encoder's rate, head's rate per way, loss, accuracy:", found, flush=True)
    storage.write_text(RECORD, "{\n" + ",\n".join(records) + "\n}\n")


if __name__ == "__main__":
    main()
