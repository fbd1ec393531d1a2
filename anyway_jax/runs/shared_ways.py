"""Which of a run's validations and tests share one program, padded to their largest way."""

import collections
import dataclasses
import math
from typing import Any

from anyway_jax.episodes.shape import EpisodeShape
from anyway_jax.runs import building
from anyway_jax.runs.evaluating import USUAL_EPISODES
from anyway_jax.runs.settings import Settings
from anyway_jax.training.way_padding import is_cheaper


def shared_ways(
    settings: Settings, example_shape: tuple[int, ...], params: Any
) -> dict[EpisodeShape, tuple[int, ...]]:
    """For each shape that is cheaper to pad than to compile, the ways that share its program."""
    if settings.eval_learner or settings.eval_head:  # The two learners may not take the same ways.
        return {}
    episodes: collections.Counter[EpisodeShape] = collections.Counter()
    for shape in building.validation_shapes(settings):
        episodes[shape] += settings.val.episodes * math.ceil(
            settings.train.steps / settings.val.every
        )
    if "episodic" in settings.eval.protocols and not settings.eval.fit_to_data:
        for shape in building.evaluation_shapes(settings):
            episodes[shape] += settings.eval.episodes or USUAL_EPISODES

    families = collections.defaultdict(list)
    for shape in sorted(episodes, key=lambda shape: shape.way):
        if not shape.distractors:
            families[dataclasses.replace(shape, way=1)].append(shape)
    shared: dict[EpisodeShape, tuple[int, ...]] = {}
    for family in (family for family in families.values() if len(family) > 1):
        extra = sum(episodes[shape] * (family[-1].examples - shape.examples) for shape in family)
        if settings.execution.pad_ways or is_cheaper(extra, len(family) - 1, example_shape, params):
            shared |= dict.fromkeys(family, tuple(shape.way for shape in family))
    return shared
