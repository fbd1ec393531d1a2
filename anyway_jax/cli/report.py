"""anyway-jax report"""

from pathlib import Path

from absl import flags as absl_flags

from anyway_jax.errors import InputError
from anyway_jax.reports.writing import PAGE, report

SUMMARY = "Compares runs in Markdown, CSV and LaTeX tables, and in plots."
USAGE = "anyway-jax report RUN... --out=DIR [--reference=RUN] [--noepisodes]"


def define_flags(flags: absl_flags.FlagValues) -> None:
    """Adds this command's flags."""
    absl_flags.DEFINE_string("out", None, "The folder for the report.", flag_values=flags)
    absl_flags.DEFINE_string(
        "reference",
        None,
        "The run that differences are taken from, by folder or by name. Default: the first.",
        flag_values=flags,
    )
    absl_flags.DEFINE_bool(
        "episodes",
        True,
        "Draws an episode of each run, which needs its data. --noepisodes leaves that out.",
        flag_values=flags,
    )


def run(flags: absl_flags.FlagValues, arguments: list[str]) -> None:
    """Writes the report and prints its table."""
    if not arguments or not flags.out:
        raise InputError(f"Name at least one run, and a folder for the report. Usage: {USAGE}")
    print(report(arguments, flags.out, episodes=flags.episodes, reference=flags.reference or None))
    print(f"The report is in {Path(flags.out) / PAGE}")
