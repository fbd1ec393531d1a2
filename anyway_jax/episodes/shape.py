"""The make-up of an episode, and whether a pool can supply it."""

import dataclasses
import math
import numbers
from typing import Any

from anyway_jax.episodes.pool import ClassIndex, Smallest
from anyway_jax.errors import InputError, require_at_least


class ShapeError(InputError):
    """An episode that the pool cannot fill. `keys` are the settings that could change that."""

    def __init__(self, message: str, keys: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.keys = keys


@dataclasses.dataclass(frozen=True, kw_only=True)
class EpisodeShape:
    """Everything about an episode that is known at compile time. See `sample_episode`.

    With a positive `batch`, it is that many queries from all classes, without a support. The way,
    the shot and the queries per class then have no effect.

    A positive `least_way` is for sources whose episodes may have as few classes as that. The
    classes after the last real one then have no real example. See `Support.least_way`.

    Examples:
        >>> from anyway_jax import EpisodeShape
        >>> shape = EpisodeShape(way=5, shot=1, queries=15)
        >>> str(shape), shape.examples
        ('5-way 1-shot', 80)
    """

    way: int
    shot: int
    queries: int
    unlabelled: int = 0
    distractors: int = 0
    subclasses: int = 0
    balanced: bool = True
    batch: int = 0
    imbalance: float = 0.0
    least_way: int = 0

    def __post_init__(self) -> None:
        require_whole_numbers(self)
        require_at_least(1, way=self.way, shot=self.shot, queries=self.queries)
        require_at_least(0, unlabelled=self.unlabelled, distractors=self.distractors)
        require_at_least(0, subclasses=self.subclasses, batch=self.batch)
        require_at_least(0, imbalance=self.imbalance, least_way=self.least_way)
        if self.imbalance == math.inf:
            raise InputError("imbalance must be finite. For equal shares of the queries, set 0.")
        require_at_least(self.least_way, way=self.way)
        for name in ("unlabelled", "subclasses", "imbalance"):
            if self.batch and getattr(self, name):
                raise InputError(f"{name} applies to episodes, not to plain batches. Unset one.")
        if self.distractors and not self.unlabelled:
            raise InputError("Distractor classes supply unlabelled examples: set unlabelled too.")
        if self.subclasses and self.distractors:
            raise InputError("Super-class episodes have no distractors: set distractors=0.")
        if not self.balanced and not self.subclasses:
            raise InputError("balanced=False applies to super-class episodes: set subclasses too.")

    @property
    def examples(self) -> int:
        """The number of examples that one episode holds."""
        if self.batch:
            return self.batch
        per_class = self.shot + self.queries + self.unlabelled
        return self.way * max(self.subclasses, 1) * per_class + self.distractors * self.unlabelled

    def __str__(self) -> str:
        return f"{self.batch}-image" if self.batch else f"{self.way}-way {self.shot}-shot"


def require_whole_numbers(settings: Any) -> None:
    """Refuses a dataclass's integer field that holds several numbers, or a traced one."""
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if field.type is int and not isinstance(value, numbers.Integral):
            raise InputError(
                f"{field.name} must be one whole number, known at compile time, but is "
                f"{value!r}. To vary it, draw a number for each episode, outside jit."
            )


def check_shape(index: ClassIndex, shape: EpisodeShape) -> None:
    """Refuses an episode that the pool cannot fill, naming the classes at fault."""
    summary = index.summary
    if shape.batch:
        if shape.batch > summary.labelled:
            raise ShapeError(
                f"A batch needs {shape.batch} labelled images, but {summary.source} has "
                f"{summary.labelled}.",
                ("batch",),
            )
        return
    _check_way(index, shape)
    labelled = shape.shot + shape.queries
    need = f"{shape.shot} support + {shape.queries} query"
    if summary.partly_labelled:
        _require(summary.fewest_labelled, labelled, f"labelled images ({need})", summary.source)
        _require(summary.fewest_unlabelled, shape.unlabelled, "unlabelled images", summary.source)
    else:
        need += f" + {shape.unlabelled} unlabelled" if shape.unlabelled else ""
        total = labelled + shape.unlabelled
        _require(summary.fewest_examples, total, f"images ({need})", summary.source)


def most_ways(index: ClassIndex, subclasses: int) -> int:
    """The classes that an episode can draw on. In a mixture, it keeps to one data set."""
    if subclasses:
        return len(index.group_sizes)
    return min(index.summary.mixture, default=len(index.sizes))


def _check_way(index: ClassIndex, shape: EpisodeShape) -> None:
    source = index.summary.source
    kind = "super-classes" if shape.subclasses else "classes"
    count = most_ways(index, shape.subclasses)
    if not count:
        raise ShapeError(f"There are no {kind} in {source}: set subclasses=0.", ("subclasses",))
    if shape.way + shape.distractors > count:
        source = f"a data set in {source}" if index.summary.mixture else source
        extra = f" with {shape.distractors} distractor classes" if shape.distractors else ""
        raise ShapeError(
            f"A {shape.way}-way episode{extra} needs {shape.way + shape.distractors} {kind}, "
            f"but {source} has {count}. Lower the way, or add {kind}.",
            ("ways", "distractors") if shape.distractors else ("ways",),
        )
    for name, size in index.summary.fewest_subclasses:
        if size < shape.subclasses:
            raise ShapeError(
                f"Super-class {name!r} in {source} has {size} classes, but subclasses is "
                f"{shape.subclasses}. Lower that, or choose data whose splits keep each "
                "super-class whole, as fc100 does and cifar100 does not.",
                ("subclasses",),
            )


def _require(smallest: Smallest, needed: int, what: str, source: str) -> None:
    short = [f"{name!r} has {size}" for name, size in smallest if size < needed]
    if short:
        listed = ", ".join(short[:5]) + (", and more" if len(short) > 5 else "")
        raise ShapeError(
            f"Each class needs {needed} {what}, but in {source} {listed}. "
            "Add images, ask for fewer shots or queries, or leave such classes out with "
            f"data.min_images={needed}.",
            ("shots", "queries", "unlabelled"),
        )
