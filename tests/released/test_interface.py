"""Programs and command lines written against commit 78ef2d9 keep working. More may be added."""

import itertools
import json
from pathlib import Path

from anyway_jax import cli
from tests.released import interface

RELEASED = json.loads(Path(__file__).with_name("interface.json").read_bytes())


def broken_calls(old, new):
    """What a call that suited the arguments `old` could trip over in `new`."""

    def name(word):
        return word.partition("=")[0]

    def positional(words):
        return [name(word) for word in itertools.takewhile("*".__ne__, words)]

    # An argument may gain a default, but may not lose or change one.
    faults = [f"{w} is gone" for w in old if w != "*" and w not in [*new, *map(name, new)]]
    faults += [f"{w} is required" for w in new if w.isidentifier() and w not in old]
    if positional(new)[: len(positional(old))] != positional(old):
        faults.append("the positions differ")
    return faults


def test_the_comparison_tells_additions_from_breaks():
    old = ["x", "y", "*", "rate=1"]
    assert not broken_calls(old, ["x", "y=0", "z=0", "*", "more=2", "rate=1"])
    for new in ("y x * rate=1", "x y * rate=2", "x y", "x * y rate=1", "x y * rate=1 more"):
        assert broken_calls(old, new.split())


def test_names_take_the_same_arguments():
    assert {name for name in RELEASED["names"] if "." not in name} <= {*interface.public_names()}
    faults = {n: broken_calls(old, interface.arguments(n)) for n, old in RELEASED["names"].items()}
    assert {name: found for name, found in faults.items() if found} == {}


def test_commands_take_the_same_flags():
    assert RELEASED["flags"].keys() <= cli.COMMANDS.keys()
    for command, old in RELEASED["flags"].items():
        new = interface.flags(command)
        assert {name: new.get(name, "gone") for name in old} == old, command


def test_config_keys_have_the_same_defaults():
    for group, old in RELEASED["keys"].items():
        new = interface.defaults(group)
        assert {key: new.get(key, "gone") for key in old} == old, group


def test_presets_have_the_same_values():
    found = {name: interface.preset_digest(name, RELEASED["keys"]) for name in RELEASED["presets"]}
    changed = [name for name, digest in RELEASED["presets"].items() if found[name] != digest]
    assert changed == []
