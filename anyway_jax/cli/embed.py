"""anyway-jax embed"""

from pathlib import Path

from absl import flags as absl_flags

from anyway_jax import datasets
from anyway_jax.cli.devices import define_device_flags, start_devices
from anyway_jax.cli.train import split_overrides
from anyway_jax.errors import InputError
from anyway_jax.photos.commands.embed import embed_data
from anyway_jax.photos.embedding.encoder import DEFAULT_ENCODER
from anyway_jax.runs.config import complete, settings_from
from anyway_jax.runs.factories import mixed_names
from anyway_jax.storage import visible

SUMMARY = """Turns a data set, or class folders, into features that train in minutes.

The file keeps the data's own splits. If it is stopped, the same command resumes."""
USAGE = "anyway-jax embed DATA --out=FILE.npz [--encoder=NAME] [--config.data.KEY=VALUE ...]"
TAKES_CONFIG = True


def define_flags(flags: absl_flags.FlagValues) -> None:
    """Adds this command's flags."""
    text = f"A published network, or a run. Default: {DEFAULT_ENCODER}."
    absl_flags.DEFINE_string("encoder", DEFAULT_ENCODER, text, flag_values=flags)
    absl_flags.DEFINE_string("out", None, "The .npz file to write.", flag_values=flags)
    define_device_flags(flags)


def run(flags: absl_flags.FlagValues, arguments: list[str]) -> None:
    """Embeds one data set, and prints the command that trains on it."""
    sources, overrides = split_overrides(arguments)
    if len(sources) != 1 or not flags.out:
        raise InputError(f"Name one data set or folder, and --out. Usage: {USAGE}")
    for key in overrides:
        if not key.startswith("data."):
            raise InputError(f"embed takes only data.* keys, not {key}.")
    data = settings_from(complete(_named(sources[0]), overrides)).data
    start_devices(flags)
    embed_data(data, flags.encoder, out := Path(flags.out).expanduser())
    split = " --config.data.split_by=image" * (data.split_by == "image")
    print(f"Wrote {out}. To train on it:")
    print(f"  anyway-jax train --config=variadic:features --config.data.dir={out}{split}")


def _named(source: str) -> dict[str, str]:
    """A benchmark's name comes first, as in `data.name`. A folder of that name is ./name."""
    if source not in datasets.names() and visible(Path(source).expanduser()).exists():
        return {"data.name": "arrays" if source.endswith(".npz") else "folder", "data.dir": source}
    if not all(name in datasets.names() or ":" in name for name in mixed_names(source)):
        listed = ", ".join(datasets.names())
        raise InputError(f"There is no folder {source}. Give class folders, or one of: {listed}.")
    return {"data.name": source}
