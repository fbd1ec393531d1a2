"""anyway-jax export"""

from pathlib import Path

from absl import flags as absl_flags

from anyway_jax.cli.train import split_overrides
from anyway_jax.errors import InputError
from anyway_jax.experiment.exporting import export
from anyway_jax.experiment.loading import load

SUMMARY = "Writes a model's encoder and classifier as StableHLO, to run without this package."
USAGE = "anyway-jax export RUN --out=FOLDER [--way=5 --shot=1] [--config.eval.KEY=VALUE ...]"
TAKES_CONFIG = True

_SIZES = {
    "way": (5, "The classifier's number of classes."),
    "shot": (1, "It has room for way times this many labelled examples, of any classes."),
    "queries": (16, "The examples that one call classifies or encodes."),
    "unlabelled": (0, "Its room for unlabelled examples, in all."),
}
_MOST_ROWS = 100_000


def define_flags(flags: absl_flags.FlagValues) -> None:
    """Adds this command's flags."""
    absl_flags.DEFINE_string("out", None, "The folder to write.", flag_values=flags)
    for name, (default, meaning) in _SIZES.items():
        text = f"{meaning} Default: {default}."
        absl_flags.DEFINE_integer(name, default, text, flag_values=flags)


def run(flags: absl_flags.FlagValues, arguments: list[str]) -> None:
    """Exports one run."""
    runs, overrides = split_overrides(arguments)
    if len(runs) != 1 or not flags.out:
        raise InputError(f"Name one run folder or shipped model, and --out. Usage: {USAGE}")
    for key in overrides:
        if not key.startswith(("eval.learner.", "eval.head.")):
            raise InputError(
                f"An export takes only eval.learner.* and eval.head.* keys, not {key}. "
                "Its sizes are --way, --shot, --queries and --unlabelled."
            )
    sizes = {name: flags[name].value for name in _SIZES}
    if max(flags.way * flags.shot, flags.queries, flags.unlabelled) > _MOST_ROWS:
        raise InputError(f"An export has room for at most {_MOST_ROWS:,} examples of each kind.")
    for path in export(load(runs[0], overrides), Path(flags.out).expanduser(), **sizes):
        print(f"Wrote {path}")
