"""anyway-jax download"""

from absl import flags as absl_flags

from anyway_jax import datasets
from anyway_jax.encoders.pretrained import module as pretrained
from anyway_jax.errors import InputError

SUMMARY = "Fetches data sets into ANYWAY_DATA_DIR, and pretrained encoders, for use offline."
USAGE = "anyway-jax download NAME..."


def define_flags(flags: absl_flags.FlagValues) -> None:
    """This command has no flags."""


def run(flags: absl_flags.FlagValues, arguments: list[str]) -> None:
    """Fetches each named data set or encoder, and prints where it is."""
    if not arguments:
        raise InputError(f"Name what to fetch, such as omniglot. Usage: {USAGE}")
    for name in arguments:
        fetch = pretrained.download if name in pretrained.names() else datasets.download
        print(f"{name}: {fetch(name)}")
