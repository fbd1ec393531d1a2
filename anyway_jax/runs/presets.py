"""Config files, those in the package and the user's own, and the names of their presets."""

import dataclasses
import difflib
import importlib.util
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from ml_collections import ConfigDict

from anyway_jax.errors import InputError, unknown_name
from anyway_jax.runs.config import ConfigLike, complete, make_config
from anyway_jax.runs.factories import import_file
from anyway_jax.storage import visible

Piece = dict[str, Any]
"""Some keys of a config, nested or dotted."""

Recipe = tuple[Piece, ...]
"""Pieces, of which each overrides those before it."""

_NUMBER = r"(\d+(?:\.\d+)?)"


@dataclasses.dataclass(frozen=True)
class Presets:
    """What the presets of one config file are made from.

    A preset's name is a recipe and then any changes, as in "cars_1shot" + "_mixup" + "_to_cub".
    Where a function stands for one of those, the numbers in its name are only examples: the
    function gets those that the user wrote.

    Attributes:
        recipes: Whole configs. The name "" is the quick start.
        changes: A function among them first gets the config so far.
    """

    recipes: Mapping[str, Recipe | Callable[..., Recipe]]
    changes: Mapping[str, Piece | Callable[..., Piece]] = dataclasses.field(default_factory=dict)

    def config(self, name: str) -> ConfigDict:
        """The config that the name's parts add up to."""
        if not (found := _first_part(name, self.recipes)):
            raise self._unknown(name, filter(None, self.recipes), "It must begin with one of")
        recipe, numbers, rest = found
        config = make_config(*(recipe(*numbers) if callable(recipe) else recipe))
        while rest:
            known = name.removesuffix(rest)
            if not (found := _first_part(rest, self.changes)):
                choices = [known.rstrip("_"), *(known + change for change in self.changes)]
                raise self._unknown(name, choices, "Choose from")
            change, numbers, rest = found
            config = make_config(config, change(config, *numbers) if callable(change) else change)
        return config

    def _unknown(self, name: str, choices: Iterable[str], lead: str) -> InputError:
        choices = list(choices)
        close = difflib.get_close_matches(name, sorted({*choices, *self.recipes}), cutoff=0.8)
        hint = f"Did you mean {' or '.join(close)}?" if close else f"{lead}: {', '.join(choices)}."
        return InputError(f"Unknown preset {name!r}. {hint} See anyway-jax train --list.")


def _first_part(name: str, parts: Mapping[str, Any]) -> tuple[Any, list[float], str] | None:
    """The longest part that the name begins with, the numbers in it, and the rest of the name."""
    found = []
    for key, part in parts.items():
        pattern = re.sub(_NUMBER, lambda _: _NUMBER, key) if callable(part) else re.escape(key)
        if match := re.fullmatch(f"{pattern}(?:_(.+))?" if key else "()", name):
            *numbers, rest = match.groups("")
            found.append((part, [float(x) if "." in x else int(x) for x in numbers], rest))
    return min(found, key=lambda one: len(one[2]), default=None)


def load_config(source: str, *overrides: ConfigLike) -> ConfigDict:
    """Reads "path/to/file.py[:preset]", or "name[:preset]" for a config in the package.

    Examples:
        >>> from anyway_jax import load_config
        >>> config = load_config("amaml:omniglot", {"train.steps": 600})
        >>> config.learner.name, config.data.name, config.train.steps
        ('maml', 'omniglot', 600)
    """
    path, preset = split_source(source)
    module = _import_config(path)
    if not callable(getattr(module, "get_config", None)):
        raise InputError(f"{path} has no get_config() function, so it is not a config.")
    if preset and not inspect.signature(module.get_config).parameters:
        raise InputError(f"{path} has no presets: its get_config() takes no argument.")
    config = module.get_config(preset) if preset else module.get_config()
    if not isinstance(config, ConfigDict | Mapping):
        raise InputError(f"get_config() in {path} must return a ConfigDict or a dictionary.")
    return make_config(complete(config, folder=path.parent), *overrides)


def split_source(source: str) -> tuple[Path, str]:
    """The file and the preset that `--config` names."""
    # The last colon of "C:\\my.py" is no separator.
    file, _, preset = source.rpartition(":") if ":" in source.rpartition(".py")[2] else ("", "", "")
    file = file or source
    if file.endswith(".py"):
        path = Path(file).expanduser()
        if not visible(path).is_file():
            names = ", ".join(shipped_files())
            raise InputError(f"There is no config file {path}. Give a path, or one of: {names}.")
        return path, preset
    if file not in shipped_files():
        raise unknown_name("config", file, shipped_files())
    return shipped_files()[file], preset


def shipped_files() -> dict[str, Path]:
    """The config files in the package, by name."""
    return {path.stem: path for path in sorted(_shipped_folder().glob("[!_]*.py"))}


def shipped_presets() -> list[str]:
    """A "name[:preset]" for every recipe in the package, and one for every change."""
    sources = []
    for name, path in shipped_files().items():
        presets = _import_config(path).PRESETS
        own = [*presets.recipes, *(f"omniglot_{change}" for change in presets.changes)]
        sources += [f"{name}:{preset}".rstrip(":") for preset in own]
    return sources


def listing() -> str:
    """The configs in the package, each with its recipes and the changes that may follow one."""
    lines = []
    for name, path in shipped_files().items():
        module = _import_config(path)
        lines.append(f"{name}  {module.__doc__.splitlines()[0] if module.__doc__ else ''}")
        lines += [f"  {name}:{recipe}" for recipe in module.PRESETS.recipes if recipe]
        if changes := " ".join(f"_{change}" for change in module.PRESETS.changes):
            lines += textwrap.wrap(f"  and then any of: {changes}", 100, subsequent_indent="    ")
    example = "amaml:cub_2shot_40outputs"
    return "\n".join([*lines, f"\nShots, ways and other sizes may be any, as in {example}."])


def _shipped_folder() -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def _import_config(path: Path) -> ModuleType:
    """Lets the file import `anyway_jax.configs` even from a checkout that is not installed."""
    name = "anyway_jax.configs"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, _shipped_folder() / "__init__.py")
        assert spec is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
    return import_file(path)
