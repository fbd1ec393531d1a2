"""A trained model as StableHLO, for programs that have no anyway_jax."""

import contextlib
import json
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from anyway_jax import atomic
from anyway_jax.encoders.kernels.convolution import plain_convolutions
from anyway_jax.episodes.episode import Support
from anyway_jax.errors import InputError, require_at_least
from anyway_jax.experiment.loading import Model

FORMAT = 1
PLATFORMS = ("cpu", "cuda", "tpu")
MANIFEST = "export.json"

Inputs = dict[str, jax.ShapeDtypeStruct]


def export(
    model: Model, folder: Path, *, way: int, shot: int, queries: int, unlabelled: int = 0
) -> list[Path]:
    """Writes the encoder and the classifier, with their weights inside. See docs/export.md."""
    require_at_least(1, way=way, shot=shot, queries=queries)
    require_at_least(0, unlabelled=unlabelled)
    learner, variables = model.learner, model.variables
    learner.check_way(way)
    names = [f"{name}.{kind}" for name in ("encoder", "classifier") for kind in ("jax", "mlirbc")]
    _require_free(folder, [*names, MANIFEST])

    def rows(name: str, count: int) -> Inputs:
        shape = (count, *model.spec.input_shape)
        return {name: jax.ShapeDtypeStruct(shape, jnp.float32)}

    def masked(name: str, count: int) -> Inputs:
        return rows(name, count) | {f"{name}_mask": jax.ShapeDtypeStruct((count,), bool)}

    def encode(given: dict[str, Array]) -> dict[str, Array]:
        return {"features": learner.embed(variables, given["examples"])}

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

    task = masked("examples", way * shot)
    task |= {"labels": jax.ShapeDtypeStruct((way * shot,), jnp.int32)} | masked("queries", queries)
    task |= masked("unlabelled", unlabelled) if unlabelled else {}
    manifest = {"format": FORMAT, "weights": model.digest, "platforms": PLATFORMS}
    manifest |= {"inverted": model.inverted, "transductive": learner.transductive}
    files = {}
    for name, function, inputs in (
        ("encoder", encode, rows("examples", queries)),
        ("classifier", classify, task),
    ):
        exported, manifest[name] = _exported(function, inputs)
        files[f"{name}.jax"] = bytes(exported.serialize())
        files[f"{name}.mlirbc"] = exported.mlir_module_serialized
    files[MANIFEST] = f"{json.dumps(manifest, indent=2)}\n".encode()
    with contextlib.ExitStack() as replacements:  # All are written before any is replaced.
        for name, content in files.items():
            replacements.enter_context(atomic.replacing(folder / name)).write_bytes(content)
    return [folder / name for name in files]


def _exported(
    function: Callable[[dict[str, Array]], dict[str, Array]], inputs: Inputs
) -> tuple[jax.export.Exported, dict[str, Any]]:
    """The function with positional arguments, and what it takes and returns, in order."""

    def positional(*values: Array) -> dict[str, Array]:
        return function(dict(zip(inputs, values, strict=True)))

    with plain_convolutions():
        jitted = jax.jit(positional, keep_unused=True)
        exported = jax.export.export(jitted, platforms=PLATFORMS)(*inputs.values())
    outputs = jax.tree.unflatten(exported.out_tree, exported.out_avals)
    return exported, {
        kind: [{"name": name, "shape": x.shape, "type": x.dtype.name} for name, x in arrays.items()]
        for kind, arrays in (("inputs", inputs), ("outputs", outputs))
    }


def _require_free(folder: Path, names: list[str]) -> None:
    atomic.require_writable(folder, "the exported model")
    with contextlib.suppress(OSError, ValueError, TypeError):
        if "classifier" in json.loads((folder / MANIFEST).read_bytes()):
            return
    for name in names:
        if (folder / name).exists():
            raise InputError(
                f"{folder / name} is not from an earlier export, and would be replaced. "
                "Move it, or choose another --out."
            )
