"""anyway-jax predict"""

import warnings
from pathlib import Path

from absl import flags as absl_flags
from PIL import Image

from anyway_jax.cli.devices import define_device_flags, start_devices
from anyway_jax.errors import InputError
from anyway_jax.photos.predicting import predict_files
from anyway_jax.photos.reports import prediction_report, show

SUMMARY = """Sorts photos with a model from fit: into its classes, or into groups of unknown photos.

PATH is an image or a folder, searched at any depth. The photos are never moved or changed."""
USAGE = "anyway-jax predict PATH... --model=FILE --out=FILE.csv [--html=FILE.html]"


def define_flags(flags: absl_flags.FlagValues) -> None:
    """Adds this command's flags."""
    absl_flags.DEFINE_string("model", None, "The model file that fit wrote.", flags)
    absl_flags.DEFINE_string("out", None, "The CSV to write.", flags)
    absl_flags.DEFINE_string("html", None, "A contact sheet to write, as one HTML file.", flags)
    absl_flags.DEFINE_string(
        "encoder", None, "Where the model's encoder is, if it has moved or has its own code.", flags
    )
    define_device_flags(flags)


def run(flags: absl_flags.FlagValues, arguments: list[str]) -> None:
    """Writes the predictions, and prints the counts."""
    if not arguments or not flags.model or not flags.out:
        raise InputError(f"Name the photos, the model file and the CSV. Usage: {USAGE}")
    start_devices(flags)
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # We state our own limit.
    table = Path(flags.out).expanduser()
    page = Path(flags.html).expanduser() if flags.html else None
    predicted = predict_files(
        [Path(argument).expanduser() for argument in arguments],
        Path(flags.model).expanduser(),
        table,
        page=page,
        encoder=flags.encoder,
    )
    show([*prediction_report(predicted), "", f"Wrote {table}" + (f" and {page}." if page else ".")])
