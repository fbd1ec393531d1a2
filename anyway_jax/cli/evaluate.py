"""anyway-jax evaluate"""

from absl import flags as absl_flags

from anyway_jax import parallel
from anyway_jax.cli.devices import define_device_flags, start_devices
from anyway_jax.cli.train import quick_start_note, split_overrides
from anyway_jax.errors import InputError
from anyway_jax.runs.evaluating import evaluate
from anyway_jax.runs.results import print_results

SUMMARY = "Tests a run, a shipped model or a published network, on any data and protocol."
USAGE = "anyway-jax evaluate RUN [--config.eval.KEY=VALUE ...] [--out=FILE.json]"
TAKES_CONFIG = True


def define_flags(flags: absl_flags.FlagValues) -> None:
    """Adds this command's flags."""
    absl_flags.DEFINE_string(
        "out", None, "A file for these results. Default: add to the run's own.", flag_values=flags
    )
    define_device_flags(flags)


def run(flags: absl_flags.FlagValues, arguments: list[str]) -> None:
    """Evaluates one run and prints the table."""
    runs, overrides = split_overrides(arguments)
    if len(runs) != 1:
        raise InputError(f"Name one run folder or shipped model. Usage: {USAGE}")
    start_devices(flags)
    rows = evaluate(runs[0], overrides, out=flags.out)
    if parallel.is_leader():
        print_results(rows)
        if any(row["quick_start"] for row in rows):
            print(quick_start_note(rows[0]["learner"]))
