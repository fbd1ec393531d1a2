"""anyway-jax fit"""

import warnings
from pathlib import Path

from absl import flags as absl_flags
from PIL import Image

from anyway_jax.cli.devices import define_device_flags, start_devices
from anyway_jax.errors import InputError
from anyway_jax.photos.fitting import fit_files
from anyway_jax.photos.reports import fit_report, show
from anyway_jax.photos.settings import HEADS

SUMMARY = """Learns classes from a few labelled photos, and writes one model file.

LABELLED is a folder with one folder for each class, or a CSV of paths and labels. It may also be
a CSV from predict: its corrected cells are then added to the other LABELLED, or else to the labels
that the model file already holds."""
USAGE = "anyway-jax fit LABELLED... [--unlabelled=DIR] [--encoder=NAME|RUN] --model=FILE"

_ANSWERS = {"auto": "auto", "yes": True, "no": False}


def define_flags(flags: absl_flags.FlagValues) -> None:
    """Adds this command's flags."""
    absl_flags.DEFINE_string("model", None, "The model file to write.", flags)
    absl_flags.DEFINE_multi_string(
        "unlabelled", [], "A folder of unsorted photos, of any classes. May be repeated.", flags
    )
    absl_flags.DEFINE_string(
        "encoder",
        None,
        "dinov2-small (default), dinov2-base, resnet18, resnet50, owner/name, a folder or a run.",
        flags,
    )
    absl_flags.DEFINE_float(
        "reject-rate",
        None,
        "The share of known photos that may be called unknown. Default: 0.05.",
        flag_values=flags,
    )
    absl_flags.DEFINE_enum(
        "head", None, ["auto", *HEADS], f"auto (default), {', '.join(HEADS)}.", flags
    )
    absl_flags.DEFINE_enum(
        "use-unlabelled", None, list(_ANSWERS), "auto (default), yes or no.", flags
    )
    define_device_flags(flags)


def run(flags: absl_flags.FlagValues, arguments: list[str]) -> None:
    """Fits a model, and prints what it found in the labels."""
    if not arguments or not flags.model:
        raise InputError(f"Name the labelled photos and the model file. Usage: {USAGE}")
    if "" in flags.unlabelled:
        raise InputError("--unlabelled is empty. Name a folder, or leave it out.")
    settings = {
        "head": flags.head,
        "reject_rate": flags["reject-rate"].value,
        "use_unlabelled": _ANSWERS.get(flags["use-unlabelled"].value or ""),
    }
    start_devices(flags)
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # We state our own limit.
    model = Path(flags.model).expanduser()
    fitted = fit_files(
        [Path(argument).expanduser() for argument in arguments],
        model,
        unlabelled=[Path(folder).expanduser() for folder in flags.unlabelled],
        encoder=flags.encoder,
        settings={name: value for name, value in settings.items() if value is not None},
    )
    show([*fit_report(fitted), "", f"Wrote {model}."])
