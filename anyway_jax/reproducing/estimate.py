"""A rough time for what is left of a job, without its data and without compiling it."""

import functools
import math
import statistics
import time
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from anyway_jax.datasets.loading import example_shape
from anyway_jax.encoders.calling import encode_each, init_encoder
from anyway_jax.encoders.kernels.convolution import plain_convolutions
from anyway_jax.episodes.shape import EpisodeShape
from anyway_jax.reproducing.jobs import Job
from anyway_jax.runs import building
from anyway_jax.runs.config import Flat, settings_from
from anyway_jax.runs.settings import Settings

_SHARE = 0.55
"""Of the rate of large matrix products, what training reaches in docs/performance.md."""

_COMPILING_SECONDS, _TEST_IMAGES, _USUAL_SHAPE = 30, 12_000, (84, 84, 3)
_FORWARD: dict[str, float] = {}


def seconds_left(job: Job) -> float:
    """A run that has begun is judged by its own pace, and any other by its arithmetic."""
    if not (tests := job.missing_tests()):
        return 0.0
    settings = settings_from(job.config)
    image = _forward_operations(job.config, settings) / (_SHARE * _matrix_rate())
    train, val = settings.train, building.validation_shapes(settings)
    shapes = [replace(val[0], **_sizes(settings, way)) for way in train.ways]
    update = image * train.meta_batch * statistics.fmean(_passes(settings, s, True) for s in shapes)
    if paces := [row["seconds_per_step"] for row in job.log() if "seconds_per_step" in row]:
        update = statistics.median(paces)
    validation = image * _test_passes(settings, val, settings.val.episodes)
    left = max(train.steps - job.updates(), 0)
    seconds = left * update + math.ceil(left / settings.val.every) * validation
    for tested in (settings_from(job.test_config(test)) for test in tests):
        shapes = building.evaluation_shapes(tested)
        seconds += image * _test_passes(tested, shapes, tested.eval.episodes or 600)
    return seconds + _COMPILING_SECONDS


def _sizes(settings: Settings, way: int) -> dict[str, Any]:
    names = ("queries", "unlabelled", "distractors")
    sizes = {name: getattr(settings.train, name) for name in names}
    return sizes | {"way": way, "shot": max(settings.train.shots)}


def _passes(settings: Settings, shape: EpisodeShape, training: bool) -> float:
    """An episode's work, in forward passes of one image. A gradient takes three."""
    learner = settings.learner | ({} if training else settings.eval_learner)
    inner = learner.get("inner_steps", 0) * (learner.get("inner_batch") or shape.way * shape.shot)
    second_order = training and learner["name"] == "maml" and not learner["first_order"]
    return (3 if training else 1) * shape.examples + (9 if second_order else 3) * inner


def _test_passes(settings: Settings, shapes: list[EpisodeShape], episodes: int) -> float:
    passes = episodes * sum(_passes(settings, shape, False) for shape in shapes)
    return passes if "inner_steps" in settings.learner else min(passes, _TEST_IMAGES)


def _forward_operations(config: Flat, settings: Settings) -> float:
    shape = example_shape(config["data.name"], config["data.image_size"]) or _USUAL_SHAPE
    if (name := repr((settings.encoder, shape))) not in _FORWARD:
        encoder, image = building.build_encoder(settings), np.zeros((1, *shape), np.float32)
        with plain_convolutions():
            weights = jax.eval_shape(lambda: init_encoder(encoder, jax.random.key(0), shape)[:2])
            lowered = jax.jit(functools.partial(encode_each, encoder)).lower(*weights, image)
        counts = lowered.cost_analysis() or lowered.compile().cost_analysis()
        _FORWARD[name] = counts["flops"]  # type: ignore[index]
    return _FORWARD[name]


@functools.cache
def _matrix_rate() -> float:
    """Operations a second, on all devices."""
    size = 1024 if jax.default_backend() == "cpu" else 4096
    matrices = [jax.device_put(np.ones((size, size), "f"), one) for one in jax.local_devices()]
    square, seconds = jax.jit(lambda x: x @ x), []
    for _ in range(8):
        began = time.perf_counter()
        jax.block_until_ready([square(matrix) for matrix in matrices])
        seconds.append(time.perf_counter() - began)
    return 2 * len(matrices) * size**3 / min(seconds)
