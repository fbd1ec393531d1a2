"""anyway-jax score"""

from pathlib import Path

from absl import flags as absl_flags

from anyway_jax.cli.devices import start_devices
from anyway_jax.cli.photo_flags import define_photo_flags, paths_of
from anyway_jax.errors import InputError
from anyway_jax.photos.commands.printing import show
from anyway_jax.photos.commands.score import score_files

SUMMARY = """Measures a model from fit or label on photos whose classes you know.

LABELLED is a folder with one folder for each class, or a table of paths and labels."""
USAGE = "anyway-jax score LABELLED --model=FILE"


def define_flags(flags: absl_flags.FlagValues) -> None:
    """Adds this command's flags."""
    define_photo_flags(flags, fits=False)


def run(flags: absl_flags.FlagValues, arguments: list[str]) -> None:
    """Prints the accuracy, in all and by class."""
    if len(arguments) != 1 or not flags.model:
        raise InputError(f"Name one labelled folder or table, and the model file. Usage: {USAGE}")
    start_devices(flags)
    report = score_files(
        Path(arguments[0]).expanduser(),
        Path(flags.model).expanduser(),
        encoder=flags.encoder,
        reject_rate=flags["reject-rate"].value,
        boxes=paths_of(flags, "boxes"),
    )
    show(report)
