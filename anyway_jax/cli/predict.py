"""anyway-jax predict"""

from pathlib import Path

from absl import flags as absl_flags

from anyway_jax.cli.devices import start_devices
from anyway_jax.cli.photo_flags import define_photo_flags, path_of, paths_of
from anyway_jax.errors import InputError, RunError
from anyway_jax.photos.commands.predict import predict_files
from anyway_jax.photos.commands.printing import show
from anyway_jax.photos.outputs.delivery import Outputs

SUMMARY = """Sorts photos with a model from fit: into its classes, or into groups of unknown photos.

PATH is an image or a folder, searched at any depth. The photos are never moved or changed."""
USAGE = (
    "anyway-jax predict PATH... --model=FILE [--out=FILE.csv] [--folders=DIR] [--xmp] [--dry-run]"
)


def define_flags(flags: absl_flags.FlagValues) -> None:
    """Adds this command's flags."""
    for name, text in (
        ("out", "The CSV to write."),
        ("html", "A contact sheet to write beside the CSV, as one HTML file."),
        ("folders", "Copies the photos into a folder for each class, under this one."),
    ):
        absl_flags.DEFINE_string(name, None, text, flags)
    absl_flags.DEFINE_bool("link", False, "Fills the folders with links, not copies.", flags)
    absl_flags.DEFINE_bool("xmp", False, "Writes each class as a keyword in photo.jpg.xmp.", flags)
    text = "Prints what would be copied, moved, removed and left out, and writes nothing."
    absl_flags.DEFINE_bool("dry-run", False, text, flags)
    define_photo_flags(flags, fits=False)


def run(flags: absl_flags.FlagValues, arguments: list[str]) -> None:
    """Writes the results, and prints the counts."""
    if not arguments or not flags.model or not (flags.out or flags.folders or flags.xmp):
        raise InputError(
            f"Name the photos, the model file and the CSV, folders or --xmp. Usage: {USAGE}"
        )
    outputs = Outputs(
        table=path_of(flags, "out"),
        page=Path(flags.html).expanduser() if flags.html else None,
        folders=path_of(flags, "folders"),
        link=flags.link,
        xmp=flags.xmp,
    )
    start_devices(flags)
    report, complete = predict_files(
        [Path(argument).expanduser() for argument in arguments],
        Path(flags.model).expanduser(),
        outputs,
        encoder=flags.encoder,
        reject_rate=flags["reject-rate"].value,
        boxes=paths_of(flags, "boxes"),
        dry_run=bool(flags["dry-run"].value),
    )
    show(report)
    if not complete:
        raise RunError("Some files were not written. Mend the causes above, and run this again.")
