"""A trained model as StableHLO, with its weights inside, for programs that have no anyway_jax."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import jax
import jax.export
import jax.numpy as jnp
from jaxtyping import Array

from anyway_jax import storage
from anyway_jax.encoders.kernels.convolution import plain_convolutions
from anyway_jax.episodes.episode import Support
from anyway_jax.errors import InputError, require_at_least
from anyway_jax.runs.loading import Model
from anyway_jax.storage import visible

FORMAT = 1
PLATFORMS = ("cpu", "cuda", "tpu")

_NAME = "anyway_jax_{}_{}"

Inputs = dict[str, jax.ShapeDtypeStruct]
Program = tuple[jax.export.Exported, Inputs]
"""An exported function, and its arguments by name."""


def export_encoder(model: Model) -> Program:
    """From any number of examples to their features."""

    def encode(given: dict[str, Array]) -> Array:
        return jax.vmap(lambda x: model.learner.embed(model.variables, x[None])[0])(
            given["examples"]
        )

    return _exported("encoder", encode, _rows(model, "examples", *jax.export.symbolic_shape("n")))


def export_classifier(
    model: Model, *, way: int, shot: int, queries: int, unlabelled: int
) -> Program:
    """Adapting to labelled examples, and then classifying queries."""
    require_at_least(1, way=way, shot=shot, queries=queries)
    require_at_least(0, unlabelled=unlabelled)
    learner, variables = model.learner, model.variables
    learner.check_way(way)

    def masked(name: str, count: int) -> Inputs:
        return _rows(model, name, count) | {f"{name}_mask": jax.ShapeDtypeStruct((count,), bool)}

    def classify(given: dict[str, Array]) -> dict[str, Array]:
        support = Support(
            way=way,
            examples=given["examples"],
            labels=given["labels"],
            mask=given["examples_mask"],
            unlabelled=given.get("unlabelled", given["examples"][:0]),
            unlabelled_mask=given.get("unlabelled_mask", given["examples_mask"][:0]),
        )
        task = learner.adapt(variables, jax.random.key(0), support)
        found = learner.predict(variables, task, given["queries"], given["queries_mask"])
        return {field.name: getattr(found, field.name) for field in fields(found)}

    inputs = masked("examples", way * shot)
    inputs |= {"labels": jax.ShapeDtypeStruct((way * shot,), jnp.int32)}
    inputs |= masked("queries", queries) | (masked("unlabelled", unlabelled) if unlabelled else {})
    return _exported("classifier", classify, inputs)


def require_replaceable(path: Path) -> None:
    """Refuses to replace anything but an empty file or an earlier export."""
    if visible(path).is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'model.jax'}.")
    storage.require_writable(path.parent, "the exported model")
    content = path.read_bytes() if path.exists() else b""
    marks = (_NAME.format(kind, "").encode() for kind in ("encoder", "classifier"))
    if content and not (b"StableHLO" in content and any(mark in content for mark in marks)):
        raise InputError(
            f"{path} is not an earlier export, and would be lost. Choose another --out."
        )


def _rows(model: Model, name: str, count: Any) -> Inputs:
    return {name: jax.ShapeDtypeStruct((count, *model.spec.input_shape), jnp.float32)}


def _exported(kind: str, function: Callable[[dict[str, Array]], Any], inputs: Inputs) -> Program:
    def positional(*values: Array) -> Any:
        return function(dict(zip(inputs, values, strict=True)))

    positional.__name__ = _NAME.format(kind, FORMAT)
    with plain_convolutions():
        jitted = jax.jit(positional, keep_unused=True)
        return jax.export.export(jitted, platforms=PLATFORMS)(*inputs.values()), inputs
