"""Finding the learner or encoder that a config names."""

import functools
import importlib
import sys
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path, PureWindowsPath
from types import ModuleType
from typing import Any

from anyway_jax.errors import InputError, unknown_name

BUILT_IN = {
    "learner": {
        "maml": "anyway_jax.learners.gradient.maml:maml",
        "protonet": "anyway_jax.learners.heads.protonet:protonet",
        "soft_kmeans": "anyway_jax.learners.heads.soft_kmeans:soft_kmeans",
        "nearest_neighbour": "anyway_jax.learners.heads.nearest_neighbour:nearest_neighbour",
        "bande": "anyway_jax.learners.heads.bande:bande",
        "reptile": "anyway_jax.learners.gradient.reptile:reptile",
        "graph_network": "anyway_jax.learners.baselines.graph_network:graph_network",
        "memory_network": "anyway_jax.learners.baselines.memory_network:memory_network",
        "supervised": "anyway_jax.learners.baselines.supervised:supervised",
        "cosine": "anyway_jax.learners.heads.cosine:cosine",
        "pretraining": "anyway_jax.learners.pretraining:pretraining",
    },
    "encoder": {
        "conv4": "anyway_jax.encoders.conv4:Conv4",
        "resnet12": "anyway_jax.encoders.resnet12:ResNet12",
        "wide_resnet": "anyway_jax.encoders.wide_resnet:WideResNet",
        "leaky_conv": "anyway_jax.encoders.baseline_networks:LeakyConvNet",
        "paired_conv": "anyway_jax.encoders.baseline_networks:PairedConvNet",
        "pretrained": "anyway_jax.encoders.pretrained.module:pretrained",
    },
}


def find_factory(kind: str, name: str) -> Callable[..., Any]:
    """A built-in name, or the user's own "file.py:factory" or "package.module:factory"."""
    if ":" not in BUILT_IN[kind].get(name, name).lstrip(":"):
        error = unknown_name(f"{kind}.name", name, BUILT_IN[kind])
        raise InputError(f"{error} Name your own as file.py:factory.")
    return find_function(f"{kind}.name", BUILT_IN[kind].get(name, name))


def find_function(key: str, name: str) -> Callable[..., Any]:
    """The function that a key names as "file.py:function" or "package.module:function"."""
    where, _, attribute = name.rpartition(":")
    if not where:
        raise InputError(f"{key} must have the form file.py:function, but is {name!r}.")
    module = import_file(Path(where)) if where.endswith(".py") else _import_module(where, key)
    function = getattr(module, attribute, None)
    if not callable(function):
        raise InputError(f"{key} is {name}, but {where} has no function {attribute!r}.")
    return function


def anchored(name: str, folder: Path) -> str:
    """The name with its file made absolute, so that the run opens from any folder."""
    where, _, attribute = name.rpartition(":")
    if not where.endswith(".py"):
        return name
    return f"{(folder / Path(where).expanduser()).resolve()}:{attribute}"


def anchored_source(source: str, folder: Path) -> str:
    """The same for a config, whose preset is optional."""
    return (
        anchored(f"{source}:", folder)[:-1] if source.endswith(".py") else anchored(source, folder)
    )


def relocated(name: str, folders: Sequence[Path]) -> str:
    """The name with its file looked for in `folders`, if the file is no longer where it was."""
    where, _, attribute = name.rpartition(":")
    if not where.endswith(".py"):
        return name
    file = PureWindowsPath(where).name  # Splits at either slash: the run may be from any system.
    for path in (Path(where), *(folder / file for folder in folders)):
        if path.is_file():
            return f"{path.resolve()}:{attribute}"
    raise InputError(f"This run needs {where}, which is gone. Put a copy in {folders[0]}.")


def source_digest(name: str) -> str:
    """Tells one version of a factory's file from another. Empty for any other kind of factory."""
    where = name.rpartition(":")[0]
    return f"{zlib.crc32(Path(where).read_bytes()):08x}" if where.endswith(".py") else ""


def import_file(path: Path) -> ModuleType:
    """Runs a Python file as a module: once, unless the file changes."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    return _run_file(path.resolve(), path.read_bytes())


@functools.cache
def _run_file(path: Path, source: bytes) -> ModuleType:
    module = ModuleType(f"{path.stem}_{zlib.crc32(bytes(path)):08x}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # Dataclasses, and so Linen modules, look here.
    exec(compile(source, path, "exec"), vars(module))
    return module


def _import_module(name: str, key: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(f"{key} needs the module {name}: {error}.") from error
