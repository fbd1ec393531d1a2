"""anyway-jax train"""

from pathlib import Path

from absl import flags as absl_flags

from anyway_jax import datasets, parallel
from anyway_jax.cli.devices import define_device_flags, start_devices
from anyway_jax.errors import InputError
from anyway_jax.runs import presets, results
from anyway_jax.runs.config import Typed
from anyway_jax.runs.results import print_results
from anyway_jax.runs.training import train

SUMMARY = (
    "Trains a model, tests its best weights once, and prints the result. Run it again to resume."
)
USAGE = "anyway-jax train --config=NAME[:PRESET] [--workdir=DIR] [--config.KEY=VALUE ...]"
TAKES_CONFIG = True

_PREFIX = "--config."


def define_flags(flags: absl_flags.FlagValues) -> None:
    """Adds this command's flags."""
    absl_flags.DEFINE_string(
        "config",
        None,
        "A config file or a name from --list, with an optional :preset.",
        flag_values=flags,
    )
    absl_flags.DEFINE_string(
        "workdir", None, "The run folder. Default: one under runs/.", flag_values=flags
    )
    absl_flags.DEFINE_string(
        "out", None, "A file for this test's results alone.", flag_values=flags
    )
    absl_flags.DEFINE_bool("list", False, "Lists the configs and their presets.", flag_values=flags)
    define_device_flags(flags)


def run(flags: absl_flags.FlagValues, arguments: list[str]) -> None:
    """Trains, or lists the presets."""
    extra, overrides = split_overrides(arguments)
    if extra:
        raise InputError(f"Unexpected argument {extra[0]!r}. Usage: {USAGE}")
    if flags["list"].value:
        print(presets.listing())
        return
    if not flags.config:
        raise InputError("Name a config, such as --config=amaml. --list shows them all.")
    start_devices(flags)
    config = presets.load_config(flags.config, overrides)
    out = Path(flags.out).expanduser() if flags.out and parallel.is_leader() else None
    if out:
        results.require_usable(out)
    outcome = train(config, flags.workdir)
    if out:
        results.write_call(out, outcome.results)
    if parallel.is_leader():
        print_results(outcome.results)
        print(f"Weights and results are in {outcome.workdir}")
        if config.data.name == datasets.QUICK_START:
            _, preset = presets.split_source(flags.config)
            print(quick_start_note(flags.config.removesuffix(f":{preset}")))


def quick_start_note(config: str) -> str:
    """Keeps a demonstration from being taken for the papers' setting."""
    source = config if Path(config).stem in presets.shipped_files() else "amaml"
    return (
        "This is a quick start on built-in glyphs, not a published setting. For Omniglot, run:\n"
        f"  python -m anyway_jax.main --config={source}:omniglot"
    )


def split_overrides(arguments: list[str]) -> tuple[list[str], dict[str, Typed]]:
    """Separates plain arguments from config overrides."""
    overrides = {}
    for word in arguments:
        if word.startswith(_PREFIX):
            key, equals, value = word.removeprefix(_PREFIX).partition("=")
            if not equals:
                raise InputError(f"{word} needs a value: write {word}=VALUE, without spaces.")
            overrides[key] = Typed(value)
    return [word for word in arguments if not word.startswith(_PREFIX)], overrides
