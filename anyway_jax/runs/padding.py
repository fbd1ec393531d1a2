"""Which of a run's episodes are padded to their largest way, so that they share one program.

In a short run on a CPU, compiling MAML for each way would take longer than the padding does. The
episodes, and so the results, stay the same.
"""

import collections
import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax

from anyway_jax import step_rules
from anyway_jax.episodes.shape import EpisodeShape
from anyway_jax.runs import building
from anyway_jax.runs.evaluating import USUAL_EPISODES
from anyway_jax.runs.settings import Settings
from anyway_jax.training.curriculum import Curriculum

# Input values times weights. On two cores, a Conv4's MAML trains on this much padding in the time
# that one more program takes to compile. A test both runs and compiles in about a third of that.
_PADDING_WORTH_A_PROGRAM = 1.3e12

Rooms = dict[EpisodeShape, EpisodeShape]


def may_pad(settings: Settings) -> bool:
    """A random head's draws follow its shape, and a step rule of the user's may too."""
    learner, rule = settings.learner, settings.step_rule.get("name")
    is_unmoved = learner.get("head_start") != "random" and rule in (None, *step_rules.__all__)
    return learner["name"] == "maml" and is_unmoved and settings.execution.pad_ways is not False


def training_rooms(
    settings: Settings, curriculum: Curriculum, example_shape: tuple[int, ...], params: Any
) -> Rooms:
    """For the updates. A source of the user's keeps the shapes that it asks for."""
    shapes = () if settings.source else curriculum.source.shapes
    episodes = settings.train.steps * curriculum.meta_batch
    return _rooms({one: episodes / len(shapes) for one in shapes}, settings, example_shape, params)


def testing_rooms(settings: Settings, example_shape: tuple[int, ...], params: Any) -> Rooms:
    """For the validations and the closing test."""
    if settings.eval_learner or settings.eval_head:  # The two learners may not take the same ways.
        return {}
    episodes: collections.Counter[EpisodeShape] = collections.Counter()
    validations = math.ceil(settings.train.steps / settings.val.every)
    for shape in building.validation_shapes(settings):
        episodes[shape] += settings.val.episodes * validations
    if "episodic" in settings.eval.protocols and not settings.eval.fit_to_data:
        for shape in building.evaluation_shapes(settings):
            episodes[shape] += settings.eval.episodes or USUAL_EPISODES
    plain = {shape: count for shape, count in episodes.items() if not shape.distractors}
    return _rooms(plain, settings, example_shape, params)


def _rooms(
    episodes: Mapping[EpisodeShape, float],
    settings: Settings,
    example_shape: tuple[int, ...],
    params: Any,
) -> Rooms:
    """Shapes that differ only by way share a room, if that is cheaper for so many episodes."""
    families = collections.defaultdict(list)
    for shape in sorted(episodes, key=lambda shape: shape.way):
        families[dataclasses.replace(shape, way=1)].append(shape)
    cost = math.prod(example_shape) * sum(leaf.size for leaf in jax.tree.leaves(params))
    rooms: Rooms = {}
    for family in (family for family in families.values() if len(family) > 1):
        room = dataclasses.replace(family[-1], least_way=family[0].way)
        extra = sum(episodes[shape] * (room.examples - shape.examples) for shape in family)
        if (
            settings.execution.pad_ways
            or extra * cost < (len(family) - 1) * _PADDING_WORTH_A_PROGRAM
        ):
            rooms |= dict.fromkeys(family, room)
    return rooms
