"""Follows a MAML run's inner loop step by step, and adds what it finds to results/stall.json.

    python results/stall.py RUN_FOLDER ...

It looks at the run's first weights and at its newest checkpoint, on the same 5-way 1-shot episodes
of validation classes. The best weights would hide a stall, since they may be from before it.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from plan import STALL_RECORDS

import anyway_jax
from anyway_jax import atomic
from anyway_jax.encoders.calling import encode_batch
from anyway_jax.episodes.episode import Episode
from anyway_jax.experiment.building import build_encoder, build_learner
from anyway_jax.experiment.config import Settings
from anyway_jax.experiment.loading import open_run
from anyway_jax.learners.gradient.assignments import any_way_loss
from anyway_jax.learners.learner import Variables
from anyway_jax.learners.linear import apply_linear
from anyway_jax.learners.scoring import accuracy
from anyway_jax.training.checkpoints import Checkpoints, first_snapshot
from anyway_jax.training.state import initial_state

EPISODES = 50


def after(
    steps: int, settings: Settings, variables: Variables, episodes: Sequence[Episode]
) -> dict[str, float]:
    """The means over the episodes, after this many inner steps."""
    learner, encoder = build_learner(settings, {"inner_steps": steps}), build_encoder(settings)

    @jax.jit
    def figures(variables: Variables, key: jax.Array, episode: Episode) -> dict[str, jax.Array]:
        support, running = episode.support, variables["state"]["encoder"]
        [task] = learner.adapt(variables, key, support)
        features, _ = encode_batch(
            encoder, task.encoder, running, support.examples, support.mask, None
        )
        logits = jax.vmap(apply_linear, in_axes=(0, None))(task.heads, features)
        prediction = learner.predict(variables, [task], episode.queries)
        return {
            "support_loss": any_way_loss(logits, support.labels, support.mask, "mean"),
            "active_features": (features > 0).mean(),
            "accuracy": accuracy(prediction, episode.query_labels, episode.query_mask),
        }

    found = [figures(variables, jax.random.key(n), one) for n, one in enumerate(episodes)]
    return {name: round(float(np.mean([one[name] for one in found])), 4) for name in found[0]}


def follow(folder: Path) -> dict[str, list[dict[str, float]]]:
    """By update, the figures before the first inner step and after each."""
    model, settings = open_run(folder, {}, None)
    first = initial_state(
        build_learner(settings), settings.optimizer.build(), model.spec, settings.seed
    )
    restored = Checkpoints(folder / "checkpoints").restore(first_snapshot(first))
    if restored is None:
        raise SystemExit(f"{folder} has no checkpoint.")
    split = anyway_jax.datasets.load_split(model.config.data.name, "val")
    pool = anyway_jax.make_pool(split.images, split.labels)
    episodes = [
        anyway_jax.sample_episode(jax.random.key(n), pool, way=5, shot=1, queries=15)
        for n in range(EPISODES)
    ]
    return {
        str(int(state.step)): [
            after(steps, settings, state.variables, episodes)
            for steps in range(settings.learner["inner_steps"] + 1)
        ]
        for state in (first, restored[0].state)
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folders", nargs="+", type=Path, metavar="RUN_FOLDER")
    for folder in parser.parse_args().folders:
        records = json.loads(STALL_RECORDS.read_text(encoding="utf-8"))
        records.setdefault(folder.name, {}).update(follow(folder))
        print(folder.name, records[folder.name], flush=True)
        atomic.write_text(STALL_RECORDS, json.dumps(records, indent=1) + "\n")


if __name__ == "__main__":
    main()
