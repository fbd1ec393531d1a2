"""Runs experiments of results/plan.py, one at a time. The same command resumes.

    python results/reproduce.py WORKDIR NAME ...          # these, to compare with their records
    python results/reproduce.py WORKDIR NAME --record     # and make the new run the record
    python results/reproduce.py WORKDIR --record          # all that have no record yet

A run that has a folder in results/unfinished resumes from a copy of it.
After recording, results/publish.py rewrites the docs' tables and pictures.
"""

import argparse
import functools
import shutil
import sys
from pathlib import Path

from absl import flags
from plan import PLAN, RECORDS, SHIPPED, UNFINISHED

from anyway_jax import atomic
from anyway_jax.cli.devices import define_device_flags, start_devices
from anyway_jax.cli.failures import status_of
from anyway_jax.reproducing.jobs import Job
from anyway_jax.runs.results import read_results
from anyway_jax.runs.tables import print_results


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workdir", type=Path, help="gets a run folder per experiment")
    parser.add_argument("names", nargs="*", metavar="NAME", help="\n".join(PLAN))
    parser.add_argument("--record", action="store_true", help="replaces the checkout's records")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.names if name not in PLAN]:
        parser.error(f"{unknown[0]} is not in the plan; --help lists the names")
    define_device_flags(defaults := flags.FlagValues())
    defaults.mark_as_parsed()
    start_devices(defaults)
    for name in options.names or [name for name in PLAN if not record_of(name).exists()]:
        if status := status_of(functools.partial(run, name, options.workdir, options.record)):
            return status
    return 0


def record_of(name: str) -> Path:
    return (SHIPPED if PLAN[name].shipped else RECORDS) / name


def job_of(name: str, workdir: Path) -> Job:
    experiment = PLAN[name]
    return Job(
        preset=experiment.config,
        folder=workdir / name,
        changes=experiment.changes,
        tests=[{f"eval.{key}": value for key, value in test.items()} for test in experiment.tests],
        starts_from=job_of(experiment.pretraining, workdir) if experiment.pretraining else None,
    )


def run(name: str, workdir: Path, record: bool) -> None:
    """Trains and tests."""
    job = job_of(name, workdir)
    if (UNFINISHED / name).exists() and not job.folder.exists():
        shutil.copytree(UNFINISHED / name, job.folder)
    if job.starts_from and not (job.folder / "pretrain").exists():
        job.starts_from.finish()
    job.finish()
    print_results(read_results(job.folder / "results.json")["results"])
    if record:
        weights = ["weights.safetensors", "classes.json"] if PLAN[name].shipped else []
        copy(job.folder, record_of(name), "config.json", "results.json", "metrics.jsonl", *weights)


def copy(source: Path, target: Path, *names: str) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for name in names:
        with atomic.replacing(target / name) as scratch:
            shutil.copyfile(source / name, scratch)


if __name__ == "__main__":
    sys.exit(main())
