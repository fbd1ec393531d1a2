"""anyway-jax export"""

from pathlib import Path
from typing import Any

import jax
from absl import flags as absl_flags

from anyway_jax import storage
from anyway_jax.cli.train import split_overrides
from anyway_jax.errors import InputError, require_extra
from anyway_jax.runs.exporting import export_classifier, export_encoder, require_replaceable
from anyway_jax.runs.loading import load

SUMMARY = """Writes a model as StableHLO, to run without this package.

With --way, the file adapts to labelled examples and classifies queries. Else it is the encoder."""
USAGE = "anyway-jax export RUN --out=FILE [--way=N --shot=K] [--config.eval.KEY=VALUE ...]"
TAKES_CONFIG = True

_SIZES = {
    "way": (None, "The number of classes."),
    "shot": (1, "There is room for way times this many labelled examples. Default: 1."),
    "queries": (16, "The examples that one call classifies. Default: 16."),
    "unlabelled": (0, "The room for unlabelled examples, in all. Default: 0."),
}
_MOST_ROWS = 100_000


def define_flags(flags: absl_flags.FlagValues) -> None:
    """Adds this command's flags."""
    absl_flags.DEFINE_string("out", None, "The file to write.", flag_values=flags)
    for name, (default, text) in _SIZES.items():
        absl_flags.DEFINE_integer(name, default, text, flag_values=flags)


def run(flags: absl_flags.FlagValues, arguments: list[str]) -> None:
    """Exports one run, and prints what the file takes."""
    runs, overrides = split_overrides(arguments)
    if len(runs) != 1 or not flags.out:
        raise InputError(f"Name one run folder or shipped model, and --out. Usage: {USAGE}")
    for key in overrides:
        if not key.startswith(("eval.learner.", "eval.head.")):
            raise InputError(
                f"An export takes only eval.learner.* and eval.head.* keys, not {key}. "
                "Its sizes are --way, --shot, --queries and --unlabelled."
            )
    if flags.way is None and (overrides or any(flags[name].present for name in _SIZES)):
        raise InputError("The encoder has no sizes and no head. For a classifier, give --way too.")
    if max((flags.way or 1) * flags.shot, flags.queries, flags.unlabelled) > _MOST_ROWS:
        raise InputError(f"An export has room for at most {_MOST_ROWS:,} examples of each kind.")
    require_extra("export", "flatbuffers", "An export")
    model, path = load(runs[0], overrides), Path(flags.out).expanduser()
    require_replaceable(path)
    sizes: dict[str, Any] = {name: flags[name].value for name in _SIZES}
    program, inputs = (
        export_encoder(model) if flags.way is None else export_classifier(model, **sizes)
    )
    storage.write_bytes(path, bytes(program.serialize()))
    print(f"Wrote {path}, for {', '.join(program.platforms)}. Its arguments are:")
    for name, array in inputs.items():
        print(f"  {name:16}{array.dtype.name}[{', '.join(map(str, array.shape))}]")
    print(f"A JAX from over six months after {jax.__version__} may refuse it, so keep the run too.")
    if model.inverted:
        print("It was trained with black and white changed round, so give it 1 - images.")
