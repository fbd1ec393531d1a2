"""anyway-jax fit"""

from pathlib import Path

from absl import flags as absl_flags

from anyway_jax.cli.devices import start_devices
from anyway_jax.cli.photo_flags import define_photo_flags, path_of, paths_of
from anyway_jax.errors import InputError
from anyway_jax.photos.commands.fit import FitRequest, fit_files
from anyway_jax.photos.commands.printing import show
from anyway_jax.photos.model.heads import HEAD_NAMES

SUMMARY = """Learns classes from a few labelled photos, and writes one model file.

LABELLED is a folder with one folder for each class, or a table of paths and labels. It may also be
a CSV from predict, with your corrections. What is new in them is added to the answers that the
model file already holds. To take labels back, LABELLED may be left out."""
USAGE = "anyway-jax fit LABELLED... [--unlabelled=DIR] [--encoder=NAME|RUN] --model=FILE"

_ANSWERS = {"auto": "auto", "yes": True, "no": False}


def define_flags(flags: absl_flags.FlagValues) -> None:
    """Adds this command's flags."""
    absl_flags.DEFINE_multi_string(
        "unlabelled", [], "A folder of unsorted photos, of any classes. May be repeated.", flags
    )
    absl_flags.DEFINE_string("head", None, f"auto (default), {', '.join(HEAD_NAMES)}.", flags)
    absl_flags.DEFINE_enum(
        "use-unlabelled", None, list(_ANSWERS), "auto (default), yes or no.", flags
    )
    for name, text in (
        ("images", "The folder that holds a table's images, at any depth."),
        ("path-column", "A table's column of images, by its header or its number from 1."),
        ("label-column", "A table's column of labels, likewise."),
    ):
        absl_flags.DEFINE_string(name, None, text, flags)
    for name, text in (
        ("forget", "A photo, or a folder of photos, whose labels are taken back."),
        ("forget-class", "A class whose labels are all taken back."),
    ):
        absl_flags.DEFINE_multi_string(name, [], f"{text} May be repeated.", flags)
    text = "Drops the answers, photos and settings that the model file holds."
    absl_flags.DEFINE_bool("afresh", False, text, flags)
    define_photo_flags(flags, fits=True)


def run(flags: absl_flags.FlagValues, arguments: list[str]) -> None:
    """Fits a model, and prints what it found in the labels."""
    forgets = (flags.forget or flags["forget-class"].value) and not flags.afresh
    if not (arguments or forgets) or not flags.model:
        raise InputError(f"Name the labelled photos and the model file. Usage: {USAGE}")
    settings = {
        "head": flags.head,
        "reject_rate": flags["reject-rate"].value,
        "use_unlabelled": _ANSWERS.get(flags["use-unlabelled"].value or ""),
    }
    start_devices(flags)
    request = FitRequest(
        model=Path(flags.model).expanduser(),
        labelled=[Path(argument).expanduser() for argument in arguments],
        unlabelled=paths_of(flags, "unlabelled"),
        encoder=flags.encoder,
        settings={name: value for name, value in settings.items() if value is not None},
        images=path_of(flags, "images"),
        path_column=flags["path-column"].value,
        label_column=flags["label-column"].value,
        forget=paths_of(flags, "forget"),
        forget_classes=flags["forget-class"].value or (),
        boxes=paths_of(flags, "boxes"),
        tiles=flags.tiles,
        afresh=flags.afresh,
    )
    show(fit_files(request))
