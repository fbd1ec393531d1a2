"""The anyway-jax command: one file per sub-command.

A command's module has `SUMMARY`, `USAGE`, `define_flags(flags)` and `run(flags, arguments)`. With
`TAKES_CONFIG` it also gets the `--config.KEY` words, and its `LISTS` are flags of several words.
"""

import importlib
import shlex
import sys
from collections.abc import Sequence

from absl import flags as absl_flags

from anyway_jax.cli.failures import status_of
from anyway_jax.errors import InputError, unknown_name

COMMANDS = {
    "train": "train a model from a config, then test it",
    "evaluate": "test a run at other ways, shots or data sets",
    "embed": "turn a data set into a pretrained network's features, once",
    "report": "compare runs in tables and plots",
    "reproduce": "make a table of either paper, with our figures beside theirs",
    "sweep": "train a config with every combination of seeds and settings",
    "export": "write a model as StableHLO, to run without this package",
    "download": "fetch data sets and encoders for offline use",
    "label": "sort a pile of your own photos in a page on this machine",
    "fit": "learn classes from a folder of your own photos",
    "predict": "sort photos with a fitted model",
    "score": "measure a fitted model on labelled photos",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command. The status is 2 for a user's mistake and 1 for a run that failed."""
    return status_of(lambda: _dispatch(list(sys.argv[1:] if argv is None else argv)))


def _dispatch(words: list[str]) -> None:
    if not words or words[0] in ("-h", "--help", "help"):
        listed = "\n".join(f"  {name:11}{summary}" for name, summary in COMMANDS.items())
        print(f"usage: anyway-jax COMMAND ...\n\n{listed}\n\nSee anyway-jax COMMAND --help.")
        return
    if words[0] not in COMMANDS:
        raise unknown_name("command", words[0], COMMANDS)
    command = importlib.import_module(f"anyway_jax.cli.{words[0]}")
    flags = absl_flags.FlagValues()
    command.define_flags(flags)
    if {"-h", "--help"} & set(words):
        listed = "".join(f"\n  --{name:18} {flags[name].help}" for name in flags)
        print(f"usage: {command.USAGE}\n\n{command.SUMMARY}\n{listed}")
        return
    words = _with_lists_joined(words, getattr(command, "LISTS", ()))
    # Config keys are not flags: which of them exist depends on the config.
    overrides = (
        [word for word in words if word.startswith("--config.")]
        if hasattr(command, "TAKES_CONFIG")
        else []
    )
    arguments = flags([word for word in words if word not in overrides])[1:]
    if "" in arguments:
        raise InputError('An argument is empty. For the current folder, write ".".')
    command.run(flags, arguments + overrides)


def _with_lists_joined(words: list[str], lists: Sequence[str]) -> list[str]:
    """Turns `--seeds 0 1` into `--seeds="0 1"`, since a flag of absl takes one word."""
    groups: list[list[str]] = []
    for word in words:
        if groups and groups[-1][0] in lists and not word.startswith("--"):
            groups[-1].append(word)
        else:
            groups.append([word])
    return [f"{first}={shlex.join(rest)}" if rest else first for first, *rest in groups]
