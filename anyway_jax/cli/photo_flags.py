"""The flags that the photo commands share."""

import os
import warnings
from pathlib import Path

from absl import flags as absl_flags
from PIL import Image

from anyway_jax.cli.devices import define_device_flags
from anyway_jax.errors import InputError
from anyway_jax.photos.embedding.encoder import DEFAULT_ENCODER


def define_photo_flags(flags: absl_flags.FlagValues, *, fits: bool) -> None:
    """Adds them for a command that writes a model file, or for one that only reads it."""
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # We state our own limit.
    # JAX would take three quarters of a GPU's memory, for as long as the page is open.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    model, encoder, rate = (
        (
            "The model file to write.",
            f"A published network, owner/name, a folder or a run. Default: {DEFAULT_ENCODER}.",
            "0.05",
        )
        if fits
        else (
            "The model file that fit or label wrote.",
            "Where the model's encoder is, if it has moved or has its own code.",
            "the model's",
        )
    )
    absl_flags.DEFINE_string("model", None, model, flags)
    absl_flags.DEFINE_string("encoder", None, encoder, flags)
    text = f"The share of known photos that may be called unknown. Default: {rate}."
    absl_flags.DEFINE_float("reject-rate", None, text, flag_values=flags)
    text = "A detector's JSON file, or a table, with a box to crop each photo to. May be repeated."
    absl_flags.DEFINE_multi_string("boxes", [], text, flags)
    if fits:
        text = "For small subjects without boxes: looks at N by N parts of each photo. Default: 1."
        absl_flags.DEFINE_integer("tiles", None, text, flag_values=flags)
    define_device_flags(flags)


def paths_of(flags: absl_flags.FlagValues, name: str) -> list[Path]:
    """The paths that a flag was given, if any."""
    given = flags[name].value
    values = [given] if isinstance(given, str) else given or []
    if "" in values:
        raise InputError(f"--{name} is empty. Name a file or folder, or leave it out.")
    return [Path(value).expanduser() for value in values]


def path_of(flags: absl_flags.FlagValues, name: str) -> Path | None:
    """The path of a flag that takes one."""
    return next(iter(paths_of(flags, name)), None)
