"""anyway-jax reproduce, and how any plan is carried out: here, under Slurm, or as a dry run."""

import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from absl import flags as absl_flags
from tabulate import tabulate

from anyway_jax.cli.devices import define_device_flags, start_devices
from anyway_jax.cli.train import split_overrides
from anyway_jax.datasets.loading import whereabouts
from anyway_jax.errors import InputError, RunError
from anyway_jax.photos.commands.embed import embed_data
from anyway_jax.progress import notice
from anyway_jax.reports import pages, published
from anyway_jax.runs.jobs import Job, seconds_left
from anyway_jax.runs.plan import Lookup, Plan
from anyway_jax.runs.settings import Data

SUMMARY = """Trains and tests what a table of a paper needs, and writes it with our figures in it.

Tables share their runs, and the same command resumes. Without a table's name, it lists them.
FILE.py may stand for PAPER, if it has TABLES as results/tables.py does."""
USAGE = "anyway-jax reproduce PAPER:TABLE... --workdir=DIR [--dry-run] [--config.KEY=VALUE ...]"
TAKES_CONFIG = True

_SBATCH = ("--job-name=anyway-jax", "--requeue", "--open-mode=append", "--signal=TERM@180")


def define_flags(flags: absl_flags.FlagValues) -> None:
    """Adds this command's flags."""
    for name, text in (
        ("workdir", "The folder for the runs and the tables. Default: reproduced."),
        ("record", "Keeps the finished runs in this folder, without their weights."),
    ):
        absl_flags.DEFINE_string(name, None, text, flags)
    absl_flags.DEFINE_integer("seeds", 1, "Runs for each cell. Default: 1.", 1, 100, flags)
    absl_flags.DEFINE_bool(
        "tables-only", False, "Writes the tables from what is done or recorded.", flags
    )
    define_plan_flags(flags)


def run(flags: absl_flags.FlagValues, arguments: list[str]) -> None:
    """Lists, submits or runs the jobs, and writes the tables."""
    names, changes = split_overrides(arguments)
    if not names:
        titles = [(name, make().title) for name, make in published.TABLES.items()]
        print(tabulate(titles, [], "plain"))
        return
    if flags.record and any(key.startswith("eval.") for key in changes):
        raise InputError("A record has the tables' own tests. Leave the --config.eval keys out.")
    tables, workdir = published.find_tables(names), Path(flags.workdir or "reproduced").expanduser()
    entries = [entry for table in tables.values() for entry in table.entries()]
    plan = Plan(entries, workdir, range(flags.seeds), changes, flags.only)
    if not flags["dry-run"].value:
        pages.require_pages(tables, workdir)
    words = ["reproduce", *arguments, f"--workdir={workdir.absolute()}", f"--seeds={flags.seeds}"]
    if is_left_for_later(plan, flags, words):
        return
    if flags.slurm is None and not flags["tables-only"].value:
        _write_pages(tables, plan)
        notice(f"The tables in {workdir} have the figures so far. --tables-only prints them.")
        finish_here(plan, flags)
    if flags.record:
        plan.keep_records(Path(flags.record).expanduser())
    print(_write_pages(tables, plan))
    print(f"\nThe tables are in {workdir}, as Markdown and LaTeX.")
    require_no_failures(plan)


def _write_pages(tables: Mapping[str, published.Page], plan: Plan) -> str:
    lookup = Lookup(plan)
    return "".join(f"\n{pages.write_page(*one, lookup)}\n" for one in tables.items()).rstrip()


def define_plan_flags(flags: absl_flags.FlagValues) -> None:
    """Adds the flags of every command that has a plan."""
    for name, text in (
        ("only", "Trains only the runs whose name holds this. * stands for anything."),
        ("slurm", "Submits the runs as an array, with these options for sbatch."),
    ):
        absl_flags.DEFINE_string(name, None, text, flags)
    absl_flags.DEFINE_integer("element", None, "Does one element of that array.", 0, None, flags)
    absl_flags.DEFINE_bool("dry-run", False, "Lists the runs, and estimates their time.", flags)
    define_device_flags(flags)


def is_left_for_later(plan: Plan, flags: absl_flags.FlagValues, words: Sequence[str]) -> bool:
    """Makes a dry run, or hands what is missing to Slurm as the command `words`."""
    if flags.coordinator:
        raise InputError("Each of these runs takes one machine. Leave --coordinator out.")
    if flags.element is not None and flags.element >= len(plan.chains):
        raise InputError(f"--element must be below {len(plan.chains)}, the size of the array.")
    if flags["dry-run"].value:
        start_devices(flags)
        _print_estimate(plan)
        return True
    if flags.slurm is None:
        return False
    left = [
        number
        for number, chain in enumerate(plan.chains)
        if any(job.missing_tests(job.record()) for job in chain)
    ]
    if left:
        more = [
            f"--{name}={flags[name].value}" for name in ("only", "platform") if flags[name].value
        ]
        print(_submit([*words, *more], left, plan.workdir, flags.slurm))
        print("When it has ended, run this again to see the figures or resume what is left.")
    return bool(left)


def finish_here(plan: Plan, flags: absl_flags.FlagValues, *also: type[Exception]) -> None:
    """Does all of the plan, or one element of its array. `also` is as for `Plan.finish`."""
    start_devices(flags)
    for chain in plan.chains if flags.element is None else [plan.chains[flags.element]]:
        if all(_has_features(job, plan) for job in chain):
            plan.finish(chain, also)


def _has_features(job: Job, plan: Plan) -> bool:
    """Embeds the data of a job on features. Where that fails, as offline, the other jobs go on."""
    if (source := job.features_to_make()) and not job.lacks():
        try:
            embed_data(Data(name=source[0]), source[1], Path(job.config["data.dir"]))
        except InputError as error:
            notice(f"Error: {error}")
            plan.failures.append(job)
    return job not in plan.failures


def require_no_failures(plan: Plan) -> None:
    """Ends the command with the names of the runs that failed, if any did."""
    if plan.failures:
        raise RunError(f"These runs failed: {', '.join(job.folder.name for job in plan.failures)}.")


def _submit(arguments: Sequence[str], elements: Sequence[int], workdir: Path, options: str) -> str:
    """Submits `anyway-jax ARGUMENTS --element=N` for each N. Returns what sbatch says.

    An element that is pre-empted, or nears its time limit, saves a checkpoint.
    """
    logs = workdir.absolute() / "slurm"
    logs.mkdir(parents=True, exist_ok=True)
    command = shlex.join([sys.executable, "-m", "anyway_jax.cli", *arguments])
    # In some releases of Slurm, srun does not inherit sbatch's --cpus-per-task.
    cores = 'SRUN_CPUS_PER_TASK="${SLURM_CPUS_PER_TASK:-1}"'
    script = f'#!/bin/sh\nexport {cores}\nexec srun {command} --element="$SLURM_ARRAY_TASK_ID"\n'
    array = f"--array={','.join(map(str, elements))}"
    try:
        sbatch = ["sbatch", *_SBATCH, array, f"--output={logs}/%A_%a.log", *shlex.split(options)]
        done = subprocess.run(sbatch, input=script, capture_output=True, text=True)
    except FileNotFoundError:
        raise InputError("There is no sbatch here. Run this on the cluster's login node.") from None
    except ValueError as error:
        raise InputError(f"--slurm cannot be read as options for sbatch: {error}.") from None
    if done.returncode:
        raise InputError(f"sbatch refused the array: {done.stderr.strip()} See --slurm.")
    return done.stdout.strip()


def _print_estimate(plan: Plan) -> None:
    rows, total = [], 0.0
    for job in (job for chain in plan.chains for job in chain):
        record, data = job.record(), job.config["data.name"]
        notes = dict.fromkeys(f"no {name} data" for name in map(job.lacks, job.tests) if name)
        if not job.config["data.dir"] and whereabouts(data) == "download":
            notes[f"downloads {data}"] = None
        if source := job.features_to_make():
            notes[f"embeds {source[0]} first"] = None
        done = f"{record.updates if record and record.metrics else 0:,}"
        tests = f"{len(record.tests) if record else 0} of {len(job.tests)}"
        seconds = seconds_left(job, record)
        span = _span(seconds) if seconds else ""
        steps = f"{done} of {job.config['train.steps']:,}"
        rows.append([job.folder.name, steps, tests, span, ", ".join(notes)])
        total += seconds
    print(tabulate(rows, ["Run", "Updates", "Tests", "Time left", ""], disable_numparse=True))
    print(f"\nRoughly {_span(total)} on this machine, one run at a time. Allow for twice that.")


def _span(seconds: float) -> str:
    for unit, length, most in (("minutes", 60, 90), ("hours", 3600, 48)):
        if seconds < most * length:
            return f"{seconds / length:.2g} {unit}"
    return f"{seconds / 86_400:,.0f} days"
