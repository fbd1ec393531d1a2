"""The calls that made the library's learners, from which a run writes its config.

A learner is known by its identity. One that `dataclasses.replace` makes is another, with no origin.
"""

import dataclasses
import functools
import inspect
import weakref
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec

import flax.linen as nn

from anyway_jax.encoders.foreign import as_linen
from anyway_jax.methods.learner import Learner

P = ParamSpec("P")


@dataclasses.dataclass(frozen=True)
class Origin:
    """A factory and what it was given. The factory of a head that the user made is None."""

    factory: Callable[..., Learner] | None
    settings: Mapping[str, Any]
    encoder: nn.Module | None = None


ORIGINS: weakref.WeakKeyDictionary[Learner, Origin] = weakref.WeakKeyDictionary()


def built_in(factory: Callable[P, Learner]) -> Callable[P, Learner]:
    """Lets a factory take any Flax module as its encoder, and notes its learners' origins."""

    @functools.wraps(factory)
    def make(*arguments: P.args, **options: P.kwargs) -> Learner:
        given: Any = inspect.signature(factory).bind(*arguments, **options).arguments
        encoders: Any = [as_linen(given.pop("encoder"))] if "encoder" in given else []
        learner = factory(*encoders, **given)
        ORIGINS[learner] = Origin(make, given, *encoders)
        return learner

    return make


def encoder_of(learner: Learner) -> nn.Module | None:
    """The learner's encoder, if the library knows it."""
    return ORIGINS[learner].encoder if learner in ORIGINS else None
