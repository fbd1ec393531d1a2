"""Finding the code that a config names, and reading the config's keys from its signature.

A config key is a keyword parameter of a factory or a dataclass, so its default and its type stand
in one place.
"""

import ast
import dataclasses
import functools
import importlib
import inspect
import math
import numbers
import os
import re
import sys
import types
import typing
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from types import ModuleType
from typing import Any

from anyway_jax import step_rules
from anyway_jax.errors import InputError, unknown_name
from anyway_jax.storage import visible

OBJECT = "<object>"
"""The name in a config of what was passed to `train` or `save`, and cannot be made again."""

PARTS = {
    "learner": "learner",
    "encoder": "encoder",
    "step_rule": "step_rule",
    "source": "source",
    "eval.head": "head",
}
"""The sections whose key `name` picks a factory, with the kind of each. It has the other keys."""

_HEADS = {
    name: f"anyway_jax:{name}_head"
    for name in (
        *("protonet", "bande", "soft_kmeans", "nearest_neighbour", "cosine", "lda", "looks"),
        *("ridge", "tim", "pt_map", "laplacian_shot"),
    )
} | {"refined": "anyway_jax.methods.heads.refined:refined_by_name"}
BUILT_IN: dict[str, dict[str, str]] = {
    "head": _HEADS,
    "step_rule": {name: f"anyway_jax.step_rules:{name}" for name in step_rules.__all__},
    "source": {"meta_dataset": "anyway_jax:meta_dataset_source"},
    "learner": _HEADS
    | {
        name: f"anyway_jax:{name}"
        for name in (
            "maml",
            "reptile",
            "graph_network",
            "memory_network",
            "supervised",
            "pretraining",
        )
    },
    "encoder": {
        "conv4": "anyway_jax:Conv4",
        "resnet12": "anyway_jax:ResNet12",
        "wide_resnet": "anyway_jax:WideResNet",
        "leaky_conv": "anyway_jax:LeakyConvNet",
        "paired_conv": "anyway_jax:PairedConvNet",
        "identity": "anyway_jax:Identity",
        "mlp": "anyway_jax:MLP",
        "pretrained": "anyway_jax:pretrained",
    },
}
"""The factories that a config can name, by their kind. Each is imported when it is first needed."""
_WORDS = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
}
_TUPLE_WORDS = {int: "whole numbers, such as (3,5,10)", float: "numbers", str: "names"}


def find_factory(section: str, name: str) -> Callable[..., Any]:
    """A built-in name, or the user's own "file.py:factory" or "package.module:factory"."""
    known = BUILT_IN[PARTS[section]]
    if name == OBJECT:
        return _not_in_the_config
    if ":" not in known.get(name, name).lstrip(":"):
        error = unknown_name(f"{section}.name", name, known)
        raise InputError(f"{error} Name your own as file.py:factory.")
    return find_function(f"{section}.name", known.get(name, name))


def _not_in_the_config(*parts: Any) -> None:
    raise InputError(
        "This run's learner was passed in as an object, which its config cannot describe. Pass it "
        "again, as in anyway_jax.load(run, learner=mine). For the command line and for "
        "pre-training, name a factory in learner.name instead."
    )


def is_code(name: str) -> bool:
    """Whether a name stands for a function of the user's."""
    return ":" in name and not name.startswith("tfds:")


def mixed_names(name: str) -> list[str]:
    """The data sets in "a+b". The path of a loader's file may hold a plus sign too."""
    return re.findall(r"(?:^|\+)(tfds:[^+]*|[^+/\\]*?(?=\+|$)|.+?\.py:\w+|[^+]*)", name)


def code_keys(config: Mapping[str, Any]) -> list[str]:
    """The keys that name code outside this package, which reading or using the config may run."""
    functions = (*(f"{section}.name" for section in PARTS), "train.augment")

    def runs_code(key: str, name: str) -> bool:
        if key.endswith("data.name"):
            return any(map(is_code, mixed_names(name)))
        return key == "pretrain" or (key.removeprefix("pretrain.") in functions and ":" in name)

    return [key for key, name in config.items() if isinstance(name, str) and runs_code(key, name)]


def keys_of_own_code(config: Mapping[str, Any]) -> tuple[str, ...]:
    """How the keys begin that only the user's own code can check. A loader has none."""
    own = [key.removesuffix("name") for key in code_keys(config) if not key.endswith("data.name")]
    return (*own, *["eval.learner."] * ("learner." in own))


def short(name: str) -> str:
    """The name without its files' folders, which change when a project moves."""
    return "+".join(
        PureWindowsPath(one).name if ".py:" in one else one for one in mixed_names(name)
    )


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
    if not visible(path).is_file():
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Setting:
    """One config key's type and default."""

    kind: type
    is_tuple: bool
    optional: bool
    default: Any

    def check(self, key: str, value: Any) -> Any:
        """The value in its canonical type, or an error that names the key."""
        if value is None and self.optional:
            return None
        try:
            if not self.is_tuple:
                return _convert(value, self.kind)
            items = value if isinstance(value, tuple | list | range) else (value,)
            return tuple(_convert(item, self.kind) for item in items)
        except TypeError:
            raise self._refusal(key, value) from None

    def parse(self, key: str, text: str) -> Any:
        """The same, for a value typed on the command line."""
        if self.optional and text.strip().lower() == "none":
            return None
        if self.kind is str:
            return _split_names(text) if self.is_tuple else text
        spelled = {"true": True, "false": False, "inf": math.inf}
        try:
            value = spelled.get(text.strip().lower())
            return self.check(key, ast.literal_eval(text.strip()) if value is None else value)
        except (ValueError, SyntaxError):
            raise self._refusal(key, text) from None

    def _refusal(self, key: str, value: Any) -> InputError:
        wanted = (
            f"a tuple of {_TUPLE_WORDS.get(self.kind, 'flags')}"
            if self.is_tuple
            else _WORDS[self.kind]
        )
        return InputError(
            f"{key} must be {wanted}{', or None' if self.optional else ''}, not {value!r}."
        )


def settings_of(factory: Callable[..., Any]) -> dict[str, Setting]:
    """The factory's parameters that a config can hold: numbers, flags, text and tuples of them."""
    found = {}
    for name, parameter in parameters_of(factory).items():
        if parameter.default is not parameter.empty:
            setting = _setting(parameter.annotation, parameter.default)
            if setting is not None:
                found[name] = setting
    return found


def parameters_of(factory: Any) -> Mapping[str, inspect.Parameter]:
    """A function's parameters, or a class's. NNX's metaclass hides those of its modules."""
    function = factory.__init__ if inspect.isclass(factory) else factory
    return inspect.signature(function, eval_str=True).parameters


def _setting(hint: Any, default: Any) -> Setting | None:
    if hint is inspect.Parameter.empty:
        hint = type(default)
        if hint is tuple and default:
            hint = types.GenericAlias(tuple, (type(default[0]), ...))
    options = [hint]
    if typing.get_origin(hint) in (types.UnionType, typing.Union):
        options = [option for option in typing.get_args(hint) if option is not type(None)]
    kind, is_tuple = options[0], typing.get_origin(options[0]) is tuple
    if is_tuple:
        kind = typing.get_args(kind)[0]
    if typing.get_origin(kind) is typing.Literal:
        kind = type(typing.get_args(kind)[0])
    if len(options) > 1 or kind not in _WORDS:
        return None
    optional = default is None or type(None) in typing.get_args(hint)
    return Setting(kind=kind, is_tuple=is_tuple, optional=optional, default=default)


def _convert(value: Any, kind: type) -> Any:
    if kind is str and isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, bool):
        if kind is bool:
            return value
    elif isinstance(value, numbers.Real) and not math.isnan(value):
        if kind is float:
            return float(value)
        if kind is int and float(value).is_integer():
            return int(float(value)) if not isinstance(value, numbers.Integral) else int(value)
    raise TypeError


def _split_names(text: str) -> tuple[str, ...]:
    text = text.strip()
    if text[:1] + text[-1:] in ("()", "[]"):
        text = text[1:-1]
    return tuple(name for part in text.split(",") if (name := part.strip().strip("'\"")))
