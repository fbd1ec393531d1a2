"""Config files: those that ship with the package, and the user's own."""

import difflib
import importlib.util
import inspect
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType

from ml_collections import ConfigDict

from anyway_jax.errors import InputError, unknown_name
from anyway_jax.locations import visible
from anyway_jax.runs.config import ConfigLike, complete, make_config
from anyway_jax.runs.factories import import_file

Presets = Mapping[str, Sequence[ConfigLike]]
"""Each preset's pieces. The name "" is the quick start."""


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


def choose_preset(presets: Presets, name: str) -> ConfigDict:
    """The config of one of a file's presets."""
    if name not in presets:
        close = difflib.get_close_matches(name, filter(None, presets))
        hint = f" Did you mean {' or '.join(close)}?" if close else ""
        raise InputError(f"Unknown preset {name!r}.{hint} anyway-jax train --list shows them all.")
    return make_config(*presets[name])


def shipped_files() -> dict[str, Path]:
    """The config files in the package, by name."""
    return {path.stem: path for path in sorted(_shipped_folder().glob("[!_]*.py"))}


def shipped_presets() -> dict[str, ModuleType]:
    """Every "name[:preset]" in the package, with its file's module."""
    modules = {name: _import_config(path) for name, path in shipped_files().items()}
    return {
        f"{name}:{preset}" if preset else name: module
        for name, module in modules.items()
        for preset in module.PRESETS
    }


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
