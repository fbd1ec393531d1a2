"""Configs: filling in defaults, applying overrides, and checking every key.

Inside this layer a config is a flat dictionary with dotted keys. Users see a `ConfigDict`.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from anyway_jax.errors import InputError, unknown_name
from anyway_jax.runs.factories import (
    OBJECT,
    PARTS,
    Setting,
    anchored,
    anchored_source,
    code_keys,
    find_factory,
    mixed_names,
    settings_of,
)
from anyway_jax.runs.settings import SECTIONS, Settings, require_within_limits, with_derived

Flat = dict[str, Any]
ConfigLike: TypeAlias = ConfigDict | Mapping[str, Any]

_DEFAULT_FACTORIES = {"learner": "maml", "encoder": "conv4"}
_ONLY_IF_SET = ("eval.learner.", "eval.head.", "source.", "step_rule.")
"""The sections of which a config holds only the keys that were given."""
PRETRAIN = "pretrain"
_OWN_TO_PRETRAINING = (
    "learner.",
    "step_rule.",
    "features.",
    "source.",
    "train.",
    "optimizer.",
    "val.",
)
"""The sections that `pretrain.*` repeats. The run and its pre-training share the others."""
_FOLDER_KEYS = ("data.dir", "eval.data.dir")


class Typed(str):
    """Text from the command line, to be read as the type of the key that it is given to."""


def make_config(*pieces: ConfigLike) -> ConfigDict:
    """A complete, checked config: the defaults, overridden by each piece in turn.

    A piece is a config or a dictionary, with nested or dotted keys. One that names another learner
    or encoder drops the settings of the one before.

    Examples:
        >>> from anyway_jax import make_config
        >>> config = make_config({"learner.name": "maml"}, {"train": {"ways": (3, 5)}})
        >>> config.train.ways, config.learner.outputs
        ((3, 5), 30)
    """
    return as_config_dict(complete(*pieces))


def as_config_dict(config: Flat) -> ConfigDict:
    """A complete config as users see it. Sections that are empty are there to be filled."""
    tree = {"source": {}, "step_rule": {}, **nested(config)}
    return ConfigDict(tree | {"eval": {"learner": {}, "head": {}, **tree["eval"]}})


def complete(*pieces: ConfigLike, folder: Path | None = None) -> Flat:
    """`make_config`, flat. A factory's file is looked for in `folder`, or the current one."""
    folder = folder or Path.cwd()
    own, first = _split_stages([flattened(piece) for piece in pieces], folder)
    config = _completed(own, folder)
    if first:
        stage = _completed(first, folder, prefix=f"{PRETRAIN}.")
        config |= {f"{PRETRAIN}.{k}": v for k, v in stage.items() if _is_own_to_pretraining(k)}
    return config


def pretraining_of(config: Flat) -> Flat | None:
    """The config of the run that comes first, if there is one. It is not tested.

    It never sees labels that the run itself must do without.
    """
    prefix = f"{PRETRAIN}."
    own = {key.removeprefix(prefix): v for key, v in config.items() if key.startswith(prefix)}
    apart = (*_OWN_TO_PRETRAINING, "eval.", prefix)
    shared = {key: value for key, value in config.items() if not key.startswith(apart)}
    if not own or config["train.init_from"]:
        return None
    share = "train.labelled_fraction"
    own[share] = min(own[share], config[share])
    return complete(shared, own, {"eval.protocols": (), "eval.split": "val"})


def _split_stages(pieces: list[Flat], folder: Path) -> tuple[list[Flat], list[Flat]]:
    """The pieces of the run itself, and those of its pre-training without their prefix."""
    from anyway_jax.runs.presets import load_config  # It builds on this module.

    own, first, prefix = [], [], f"{PRETRAIN}."
    for piece in pieces:
        if PRETRAIN in piece:
            setting = Setting(kind=str, is_tuple=False, optional=True, default=None)
            source = _read(setting, PRETRAIN, piece.pop(PRETRAIN))
            named = flattened(load_config(anchored_source(source, folder))) if source else {}
            first = [{k: v for k, v in named.items() if _is_own_to_pretraining(k)}] if named else []
        keys = {key.removeprefix(prefix): v for key, v in piece.items() if key.startswith(prefix)}
        for key in keys:
            if key.partition(".")[0] in ("seed", "data", "encoder", "eval", "execution", PRETRAIN):
                raise InputError(
                    f"There is no key {prefix}{key}. Pre-training is not tested, and it shares "
                    "the run's seed, data.*, encoder.* and execution.*: set those."
                )
        first += [keys] if keys else []
        own.append({key: value for key, value in piece.items() if not key.startswith(prefix)})
    return own, first


def _is_own_to_pretraining(key: str) -> bool:
    return key.startswith(_OWN_TO_PRETRAINING)


def _completed(pieces: list[Flat], folder: Path, prefix: str = "") -> Flat:
    given: Flat = {}
    for piece in pieces:
        for key in code_keys(piece):
            names = mixed_names(piece[key]) if key.endswith("data.name") else [str(piece[key])]
            piece[key] = "+".join(anchored(name, folder) for name in names)
        for section in PARTS:
            if (key := f"{section}.name") in piece:
                piece[key] = _read(_name_setting(section), prefix + key, piece[key])
                given = _without_old_settings(given, section, piece[key])
        given.update(piece)

    known = _known_keys(given)
    for key in given:
        if key not in known:
            raise _unknown_key(prefix + key, {prefix + name: one for name, one in known.items()})
    config = {key: one.default for key, one in known.items() if not key.startswith(_ONLY_IF_SET)}
    config |= {key: _read(known[key], prefix + key, value) for key, value in given.items()}
    unnamed = [f"{section}.name" for section in PARTS if not given.get(f"{section}.name", True)]
    return {key: value for key, value in config.items() if key not in unnamed}


def _name_setting(section: str) -> Setting:
    default = _DEFAULT_FACTORIES.get(section)
    return Setting(kind=str, is_tuple=False, optional=default is None, default=default)


def _read(setting: Setting, key: str, value: Any) -> Any:
    return setting.parse(key, str(value)) if isinstance(value, Typed) else setting.check(key, value)


def settings_from(config: Flat) -> Settings:
    """The typed form of a complete config, with its folders made absolute."""
    require_within_limits(config)
    config = with_derived(with_absolute_folders(config))
    if config["optimizer.name"] == OBJECT:
        config = {key: value for key, value in config.items() if not key.startswith("optimizer.")}
    sections = {
        name.replace(".", "_"): section(**_under(name, config))
        for name, section in SECTIONS.items()
    }
    sections |= {section.replace(".", "_"): _under(section, config) for section in PARTS}
    return Settings(seed=config["seed"], eval_learner=_under("eval.learner", config), **sections)


def with_absolute_folders(config: Flat) -> Flat:
    """The config as a run folder stores it, good from any working directory."""
    mixes = any("+" in (config[key] or "") for key in ("data.name", "eval.data.name"))

    def absolute(places: str) -> str:
        each = places.split(os.pathsep) if mixes else [places]
        return os.pathsep.join(one and str(Path(one).expanduser().absolute()) for one in each)

    return config | {key: absolute(config[key]) for key in _FOLDER_KEYS if config[key]}


def flattened(config: ConfigLike, prefix: str = "") -> Flat:
    """Nested keys as dotted ones."""
    flat: Flat = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            flat.update(flattened(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def nested(config: Flat) -> dict[str, Any]:
    """Dotted keys as nested dictionaries."""
    tree: dict[str, Any] = {}
    for key, value in config.items():
        *parents, leaf = key.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[leaf] = value
    return tree


def _without_old_settings(given: Flat, kind: str, name: str | None) -> Flat:
    """Drops what was set for another factory, or for the default one and not known to this."""
    prefixes, old = (f"{kind}.", f"eval.{kind}."), given.get(f"{kind}.name")
    stale = {key for key in given if key.startswith(prefixes) and old != name}
    if stale and old is None:
        stale &= _known_keys({}).keys() - _known_keys({f"{kind}.name": name}).keys()
    return {key: value for key, value in given.items() if key not in stale}


def _known_keys(given: Flat) -> dict[str, Setting]:
    known = {"seed": Setting(kind=int, is_tuple=False, optional=False, default=0)}
    for kind in PARTS:
        name = _name_setting(kind)
        chosen = given.get(f"{kind}.name", name.default)
        own = settings_of(find_factory(kind, chosen)) if chosen or not name.optional else {}
        own.pop("name", None)  # Every Linen module has one, which ours stands in front of.
        known |= {f"{kind}.{key}": one for key, one in {"name": name, **own}.items()}
        if kind == "learner":
            known |= {f"eval.learner.{key}": one for key, one in own.items()}
    for section, fields in SECTIONS.items():
        known |= {f"{section}.{key}": one for key, one in settings_of(fields).items()}
    return known


def _unknown_key(key: str, known: Mapping[str, Setting]) -> InputError:
    section = key.rpartition(".")[0]
    siblings = [name for name in known if name.rpartition(".")[0] == section]
    members = [name for name in known if name.startswith(f"{key}.")]
    if members:
        return InputError(f"{key} is a group of keys. Set one of them, such as {members[0]}.")
    error = unknown_name("config key", key, known)
    if "Did you mean" in str(error):
        return error
    return unknown_name("config key", key, siblings or {name.partition(".")[0] for name in known})


def _under(section: str, config: Flat) -> Flat:
    split = ((key.rpartition("."), value) for key, value in config.items())
    return {leaf: value for (parent, _, leaf), value in split if parent == section}
