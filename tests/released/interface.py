"""Describes what programs and command lines may rely on, in a form that JSON can hold.

`interface.json` is `describe()` of commit 78ef2d9.
"""

import dataclasses
import hashlib
import importlib
import inspect
import json
import re

from absl import flags as absl_flags

import anyway_jax
from anyway_jax import cli

BUILT_IN = {
    "learner": "maml protonet soft_kmeans nearest_neighbour bande reptile graph_network "
    "memory_network supervised",
    "encoder": "conv4 wide_resnet leaky_conv paired_conv pretrained",
}


def public_names(module=anyway_jax, prefix=""):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from public_names(value, f"{name}.")
            continue
        yield prefix + name
        if inspect.isclass(value):
            members = {m for own in value.__mro__ if _is_ours(own) for m in vars(own)}
            fields = getattr(value, "__dataclass_fields__", {})
            for member in sorted(members - fields.keys()):
                if not re.fullmatch("_.*|scope|set_.*_request", member):  # Flax's, sklearn's
                    yield f"{prefix}{name}.{member}"


def _is_ours(cls):
    return cls.__module__.startswith("anyway_jax")


def arguments(name):
    """As in ["encoder", "*", "outputs=30"]. Whatever cannot be called has none."""
    value = anyway_jax
    for part in name.split("."):
        value = getattr(value, part)
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return []
    words = []
    for one in inspect.signature(value).parameters.values():
        if one.kind is one.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        stars = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "")
        words.append(stars + one.name + _default(one.default))
    return words


def _default(value):
    if value is inspect.Parameter.empty:
        return ""
    if dataclasses.is_dataclass(value) or callable(value) or " at 0x" in repr(value):
        return "=..."
    return f"={value!r}"


def flags(command):
    """Each flag's default."""
    values = absl_flags.FlagValues()
    importlib.import_module(f"anyway_jax.cli.{command}").define_flags(values)
    return {name: values[name].default for name in values}


def flat(config):
    """Dotted keys, with values as JSON gives them back."""

    def items(tree, prefix):
        for key, value in tree.items():
            if isinstance(value, dict):
                yield from items(value, f"{prefix}{key}.")
            else:
                yield prefix + key, value

    return json.loads(json.dumps(dict(items(config.to_dict(), ""))))


def defaults(group):
    """The keys of a group such as "learner=maml". The group "" has those of no factory."""
    kind, _, name = group.partition("=")
    config = flat(anyway_jax.make_config({f"{kind}.name": name} if kind else {}))
    if kind:
        return {key: value for key, value in config.items() if key.startswith(f"{kind}.")}
    return {key: value for key, value in config.items() if key.partition(".")[0] not in BUILT_IN}


def preset_digest(source, groups):
    """Covers the preset's values of those keys that `groups` has."""
    config = flat(anyway_jax.load_config(source))
    keys = [key for kind in BUILT_IN for key in groups[f"{kind}={config[f'{kind}.name']}"]]
    keys += [f"eval.{key}" for key in keys if f"eval.{key}" in config] + list(groups[""])
    text = json.dumps({key: config[key] for key in keys}, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def describe():
    from anyway_jax.experiment.presets import shipped_presets

    names = ["", *(f"{kind}={name}" for kind, all_ in BUILT_IN.items() for name in all_.split())]
    groups = {name: defaults(name) for name in names}
    return {
        "names": {name: arguments(name) for name in public_names()},
        "flags": {command: flags(command) for command in cli.COMMANDS},
        "keys": groups,
        "presets": {source: preset_digest(source, groups) for source in shipped_presets()},
    }
