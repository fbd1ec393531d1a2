"""anyway-jax sweep"""

import collections
import itertools
import shlex
import statistics
import urllib.parse
from pathlib import Path

from absl import flags as absl_flags

from anyway_jax.cli import reproduce
from anyway_jax.cli.train import split_overrides
from anyway_jax.errors import InputError
from anyway_jax.runs.config import Typed
from anyway_jax.runs.jobs import Job
from anyway_jax.runs.plan import Entry, Plan, PlannedRun
from anyway_jax.runs.presets import load_config

SUMMARY = """Trains every combination of seeds and settings, and prints the means over the seeds.

Choose settings with --config.eval.split=val, never on the test classes. The same command resumes,
and skips the runs that are finished."""
USAGE = "anyway-jax sweep DIR --config=NAME [--seeds 0 1 2] [--vary KEY A B] [--config.KEY=VALUE]"
TAKES_CONFIG = True
LISTS = ("--seeds", "--vary")


def define_flags(flags: absl_flags.FlagValues) -> None:
    """Adds this command's flags."""
    absl_flags.DEFINE_string("config", None, "As for train.", flags)
    absl_flags.DEFINE_spaceseplist("seeds", "0", "The seeds themselves. Default: 0.", False, flags)
    absl_flags.DEFINE_multi_string("vary", [], "A config key and its values. May repeat.", flags)
    reproduce.define_plan_flags(flags)


def run(flags: absl_flags.FlagValues, arguments: list[str]) -> None:
    """Lists, submits or runs the combinations. One that fails does not stop the others."""
    folders, shared = split_overrides(arguments)
    if len(folders) != 1 or not flags.config:
        raise InputError(f"Name one folder for the runs, and a config. Usage: {USAGE}")
    if not flags.seeds or not all(seed.isdecimal() for seed in flags.seeds):
        raise InputError("--seeds takes whole numbers, as in --seeds 0 1 2.")
    load_config(flags.config)  # A mistake in it would fail every run.
    runs = {}
    for settings in itertools.product(*map(_axis, flags.vary)):
        texts = [f"{key}={value}" for key, value in settings]
        name = urllib.parse.quote(",".join([*texts, "seed="]), safe="=,()")
        runs[" ".join(texts)] = PlannedRun(flags.config, shared | dict(settings), name)
    seeds, workdir = sorted(set(map(int, flags.seeds))), Path(folders[0]).expanduser()
    plan = Plan(map(Entry, runs.values()), workdir, seeds, {}, flags.only, "{name}{seed}")
    words = ["sweep", *arguments, f"--config={flags.config}", f"--seeds={' '.join(flags.seeds)}"]
    if reproduce.is_left_for_later(plan, flags, words + [f"--vary={one}" for one in flags.vary]):
        return
    if flags.slurm is None:
        reproduce.finish_here(plan, flags, InputError)
    for label, run in runs.items():
        _print_means(label, [job for job in plan.jobs[run.name] if job not in plan.failures])
    reproduce.require_no_failures(plan)


def _axis(words: str) -> list[tuple[str, Typed]]:
    try:
        key, first, *others = shlex.split(words)
    except ValueError:
        raise InputError("--vary takes a config key and at least one value.") from None
    return [(key, Typed(value)) for value in (first, *others)]


def _print_means(label: str, jobs: list[Job]) -> None:
    """Of the sweep's own tests, whatever others the runs have had."""
    figures = collections.defaultdict(list)
    for job in jobs:
        if lacking := job.lacks({}):
            raise InputError(
                f"{job.folder.name} needs the data set {lacking}, which is not on this machine. "
                f"anyway-jax download {lacking} says how to get it."
            )
        record = job.record()
        for row in record.rows_of(job.config) if record else ():
            test = "{dataset} {split} {protocol} {way}-way {shot}-shot".format(**row)
            figures[test].append(row["accuracy" if "accuracy" in row else "nmi"])
    for test, values in figures.items():
        spread = f" (deviation {statistics.stdev(values):.4f})" if len(values) > 1 else ""
        print(
            f"{label}  {test}: {statistics.mean(values):.4f}{spread}, {len(values)} seeds".strip()
        )
