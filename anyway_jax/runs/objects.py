"""Runs of objects: how a config describes a learner, data and an optimizer that were passed in."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import optax

from anyway_jax.encoders.features import Features
from anyway_jax.encoders.pretrained.module import Pretrained, pretrained
from anyway_jax.errors import InputError
from anyway_jax.methods.learner import Learner
from anyway_jax.methods.origins import ORIGINS
from anyway_jax.runs.config import Flat, complete
from anyway_jax.runs.factories import BUILT_IN, OBJECT, find_function, settings_of

MODEL_KEYS = ("learner.", "encoder.", "features.", "step_rule.")


def with_objects(
    config: Flat,
    learner: Learner | None = None,
    data: Any = None,
    optimizer: Any = None,
    *,
    training: bool = False,
) -> Flat:
    """The config, with the objects' keys in place of its own. What has no keys is `OBJECT`.

    A learner's `schedule` has no key, but only training reads it. Elsewhere it is ignored, unless
    the config has the learner as an object already.
    """
    changes: Flat = {}
    dropped: list[str] = []
    if learner is not None:
        if not isinstance(learner, Learner):
            raise InputError(f"learner must be an anyway_jax.Learner, but is {learner!r:.80}.")
        ignored = () if training or config["learner.name"] == OBJECT else ("schedule",)
        keys = _learner_keys(learner, ignored)
        changes |= keys or {"learner.name": OBJECT, "encoder.name": OBJECT}
        changes.setdefault("features.frozen_statistics", False)
        dropped += MODEL_KEYS
        dropped += ["eval.learner."] * (changes["learner.name"] != config["learner.name"])
    if data is not None:
        changes["data.name"] = OBJECT
        dropped += ["data."]
    if optimizer is not None:
        if not isinstance(optimizer, optax.GradientTransformation):
            raise InputError(f"optimizer must be an Optax optimizer, but is {optimizer!r:.80}.")
        changes["optimizer.name"] = OBJECT
        dropped += ["optimizer."]
    kept = {key: value for key, value in config.items() if not key.startswith(tuple(dropped))}
    return complete(changes | kept) if changes else config


def is_built_in(encoder: nn.Module) -> bool:
    """Whether the encoder is one of the library's networks, with or without `Features`."""
    network = encoder.encoder if isinstance(encoder, Features) else encoder
    return isinstance(network, Pretrained) or bool(_built_in_name(type(network), "encoder"))


def _learner_keys(learner: Learner, ignored: tuple[str, ...]) -> Flat | None:
    origin = ORIGINS.get(learner)
    if origin is None or origin.factory is None or origin.encoder is None:
        return None
    name = _built_in_name(origin.factory, "learner") or _built_in_name(origin.factory, "head")
    given = {key: value for key, value in origin.settings.items() if key not in ignored}
    own, encoder = _keys("learner", name, origin.factory, given), origin.encoder
    if isinstance(encoder, Features):
        steps = {f"features.{k}": v for k, v in _fields(encoder).items() if k != "encoder"}
        own, encoder = own and own | steps, encoder.encoder
    kind = type(encoder)
    if isinstance(encoder, Pretrained):
        rest = _keys("encoder", "pretrained", pretrained, dict(encoder.settings))
    else:
        rest = _keys(
            "encoder", _built_in_name(kind, "encoder") or _place(kind), kind, _fields(encoder)
        )
    return own | rest if own and rest else None


def _keys(
    section: str, name: str | None, factory: Callable[..., Any], values: Mapping[str, Any]
) -> Flat | None:
    """None unless a config can hold every value that is not the default."""
    if name is None:
        return None
    parameters, keys = inspect.signature(factory).parameters, {f"{section}.name": name}
    try:
        known = settings_of(factory)
        for key, value in values.items():
            if key in known:
                keys[f"{section}.{key}"] = known[key].check(key, value)
            elif value is not parameters[key].default:
                return None
    except (InputError, NameError):  # The latter from an annotation that only a type checker sees.
        return None
    return keys


def _fields(module: nn.Module) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(module) if field.init]
    return {name: getattr(module, name) for name in names if name not in ("parent", "name")}


def _built_in_name(factory: Callable[..., Any], kind: str) -> str | None:
    alike = {name: at for name, at in BUILT_IN[kind].items() if at.endswith(f":{factory.__name__}")}
    return next((name for name, at in alike.items() if find_function(kind, at) is factory), None)


def _place(kind: type) -> str | None:
    """Where a config finds a class. Not in a script or a notebook: importing would run it."""
    module = sys.modules.get(kind.__module__)
    file = getattr(module, "__file__", None)
    if (
        kind.__module__ == "__main__"
        or not file
        or getattr(module, kind.__name__, None) is not kind
    ):
        return None
    return f"{kind.__module__ if module and module.__package__ else file}:{kind.__name__}"
