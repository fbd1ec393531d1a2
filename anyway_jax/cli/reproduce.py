"""anyway-jax reproduce"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from absl import flags as absl_flags
from tabulate import tabulate

from anyway_jax.cli.devices import define_device_flags, start_devices
from anyway_jax.cli.train import split_overrides
from anyway_jax.datasets.loading import whereabouts
from anyway_jax.errors import InputError, RunError
from anyway_jax.progress import notice
from anyway_jax.reproducing import page, plan, slurm
from anyway_jax.reproducing.estimate import seconds_left
from anyway_jax.reproducing.jobs import Job
from anyway_jax.reproducing.layout import Layout, Scoreboard
from anyway_jax.reproducing.lookup import Lookup
from anyway_jax.reproducing.recorded import write_record

SUMMARY = """Trains and tests what a table of a paper needs, and writes it with our figures in it.

Tables share their runs, and the same command resumes. Without a table's name, it lists them."""
USAGE = "anyway-jax reproduce PAPER:TABLE... --workdir=DIR [--dry-run] [--config.KEY=VALUE ...]"
TAKES_CONFIG = True


def define_flags(flags: absl_flags.FlagValues) -> None:
    """Adds this command's flags."""
    for name, text in (
        ("workdir", "The folder for the runs and the tables. Default: reproduced."),
        ("only", "Trains only the runs whose name holds this. * stands for anything."),
        ("record", "Keeps the finished runs' figures in this folder, as the package's records."),
        ("slurm", "Submits the runs as an array, with these options for sbatch."),
    ):
        absl_flags.DEFINE_string(name, None, text, flags)
    absl_flags.DEFINE_integer("seeds", 1, "Runs for each cell. Default: 1.", 1, 100, flags)
    absl_flags.DEFINE_integer("element", None, "Does one element of that array.", 0, None, flags)
    absl_flags.DEFINE_bool("dry-run", False, "Lists the runs, and estimates their time.", flags)
    absl_flags.DEFINE_bool(
        "tables-only", False, "Writes the tables from what is done or recorded.", flags
    )
    define_device_flags(flags)


def run(flags: absl_flags.FlagValues, arguments: list[str]) -> None:
    """Lists, submits or runs the jobs, and writes the tables."""
    names, changes = split_overrides(arguments)
    if not names:
        print(tabulate([(name, make().title) for name, make in plan.LAYOUTS.items()], [], "plain"))
        return
    if flags.coordinator:
        raise InputError("Each of these runs takes one machine. Leave --coordinator out.")
    if flags.record and any(key.startswith("eval.") for key in changes):
        raise InputError("A record has the tables' own tests. Leave the --config.eval keys out.")
    layouts, workdir = plan.find_layouts(names), Path(flags.workdir or "reproduced").expanduser()
    jobs = plan.plan_jobs(list(layouts.values()), workdir, flags.seeds, changes)
    chains = plan.chains(jobs, flags.only)
    chosen = [job for chain in chains for job in chain]
    if flags["dry-run"].value:
        start_devices(flags)
        _print_estimate(chosen)
        return
    page.require_pages(layouts, workdir)
    failures: dict[Path, str] = {}
    if flags.slurm is not None:
        left = [n for n, chain in enumerate(chains) if any(job.missing_tests() for job in chain)]
        words = [*arguments, f"--workdir={workdir.absolute()}", f"--seeds={flags.seeds}"]
        words += [
            f"--{name}={flags[name].value}" for name in ("only", "platform") if flags[name].value
        ]
        if left:
            print(slurm.submit(words, left, workdir, flags.slurm))
            print("When it has ended, run this again to write the tables or resume what is left.")
            return
    elif not flags["tables-only"].value:
        if flags.element is not None and flags.element >= len(chains):
            raise InputError(f"--element must be below {len(chains)}, the size of the array.")
        start_devices(flags)
        _write_pages(layouts, jobs, failures, workdir)
        notice(f"The tables in {workdir} have the figures so far. --tables-only prints them.")
        for chain in chains if flags.element is None else [chains[flags.element]]:
            plan.run_chain(chain, failures)
    if flags.record:
        for job in chosen:
            if job.config["seed"] == 0:
                write_record(job, Path(flags.record).expanduser())
    print(_write_pages(layouts, jobs, failures, workdir))
    print(f"\nThe tables are in {workdir}, as Markdown and LaTeX.")
    if failures:
        raise RunError(f"These runs failed: {', '.join(folder.name for folder in failures)}.")


def _write_pages(
    layouts: Mapping[str, Layout | Scoreboard],
    jobs: plan.Jobs,
    failures: Mapping[Path, str],
    workdir: Path,
) -> str:
    pages = (page.write_page(*one, Lookup(jobs, failures), workdir) for one in layouts.items())
    return "".join(f"\n{text}\n" for text in pages).rstrip()


def _print_estimate(jobs: Sequence[Job]) -> None:
    rows, total = [], 0.0
    for job in jobs:
        seconds, data = seconds_left(job), job.config["data.name"]
        notes = dict.fromkeys(f"no {name} data" for name in map(job.lacks, job.tests) if name)
        if not job.config["data.dir"] and whereabouts(data) == "download":
            notes[f"downloads {data}"] = None
        done = f"{job.updates():,} of {job.config['train.steps']:,}"
        tests = f"{sum(bool(job.rows(test)) for test in job.tests)} of {len(job.tests)}"
        rows.append(
            [job.folder.name, done, tests, _span(seconds) if seconds else "", ", ".join(notes)]
        )
        total += seconds
    print(tabulate(rows, ["Run", "Updates", "Tests", "Time left", ""], disable_numparse=True))
    print(f"\nRoughly {_span(total)} on this machine, one run at a time. Allow for twice that.")


def _span(seconds: float) -> str:
    for unit, length, most in (("minutes", 60, 90), ("hours", 3600, 48)):
        if seconds < most * length:
            return f"{seconds / length:.2g} {unit}"
    return f"{seconds / 86_400:,.0f} days"
