"""Grouping the runs that differ only in their seed."""

import collections
import dataclasses
import json
import re
from collections.abc import Sequence
from typing import Any

from anyway_jax.experiment import run_folder
from anyway_jax.experiment.config import Flat
from anyway_jax.reporting.names import one_line
from anyway_jax.reporting.reading import Run

_SEED = re.compile(r"[-_, ]*seed[-_=]?\d+")
_DIGEST = re.compile(r"-[0-9a-f]{8}$")
_MOST_KEYS_IN_LABEL = 3


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Arm:
    """Runs of one config and training set, each with its own seed."""

    label: str
    runs: tuple[Run, ...]

    @property
    def config(self) -> Flat:
        return self.runs[0].config

    @property
    def updates(self) -> int:
        return self.runs[0].updates

    @property
    def test_settings(self) -> dict[str, Any]:
        """The config's own `eval.learner` settings."""
        keys = [key for key in self.config if key.startswith("eval.learner.")]
        return {key.removeprefix("eval.learner."): self.config[key] for key in keys}


def group_by_seed(runs: Sequence[Run]) -> list[Arm]:
    """The arms, in the order of their first runs. A repeated seed starts another arm."""
    groups: dict[tuple[str, int], list[Run]] = {}
    repeats: collections.Counter[tuple[str, int]] = collections.Counter()
    for run in runs:
        recipe = json.dumps([_recipe(run), run.fingerprints.get("train")], sort_keys=True)
        groups.setdefault((recipe, repeats[recipe, run.config["seed"]]), []).append(run)
        repeats[recipe, run.config["seed"]] += 1

    arms, taken = [], collections.Counter[str]()
    for group in groups.values():
        label = one_line(_folder_label(group) or _config_label(group[0], runs))
        taken[label] += 1
        label += f" ({taken[label]})" if taken[label] > 1 else ""
        arms.append(Arm(label=label, runs=tuple(group)))
    return arms


def _recipe(run: Run) -> Flat:
    recipe = run_folder.identity(run.config) | {"train.steps": run.updates}
    return {key: value for key, value in recipe.items() if key != "seed"}


def _folder_label(group: Sequence[Run]) -> str | None:
    """The name that the user gave these runs, without their seeds."""
    names = {
        _SEED.sub("", run.folder.name).strip("-_, ") or run.folder.parent.name for run in group
    }
    name = names.pop()
    return None if names or _DIGEST.search(name) else name


def _config_label(run: Run, runs: Sequence[Run]) -> str:
    """The learner, and the settings that tell this run from others of that learner."""
    own = _recipe(run)
    peers = [peer for peer in map(_recipe, runs) if peer["learner.name"] == own["learner.name"]]
    keys = [key for key, value in own.items() if any(peer.get(key) != value for peer in peers)]
    settings = [f"{key}={own[key]}" for key in keys[:_MOST_KEYS_IN_LABEL]]
    return " ".join([own["learner.name"].rpartition(":")[2], *settings])
