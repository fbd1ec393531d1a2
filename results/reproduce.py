"""Runs experiments of results/plan.py, one at a time. The same command resumes.

    python results/reproduce.py WORKDIR NAME ...          # these, to compare with their records
    python results/reproduce.py WORKDIR NAME --record     # and make the new run the record
    python results/reproduce.py WORKDIR --record          # all that have no record yet

After recording, results/publish.py rewrites the docs' tables and pictures.
"""

import argparse
import shutil
import sys
from pathlib import Path

from plan import PLAN, RECORDS, SHIPPED, Changes, Experiment

from anyway_jax import atomic, cli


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
    for name in options.names or [name for name in PLAN if not record_of(name).exists()]:
        folder = options.workdir / name
        if status := run(PLAN[name], folder):
            return status
        if options.record:
            weights = ["weights.safetensors"] if PLAN[name].shipped else []
            copy(folder, record_of(name), "config.json", "results.json", "metrics.jsonl", *weights)
    return 0


def record_of(name: str) -> Path:
    return (SHIPPED if PLAN[name].shipped else RECORDS) / name


def run(experiment: Experiment, folder: Path) -> int:
    """Trains and tests. Returns the status of the first command that fails, or 0."""
    first = experiment.pretraining
    if first and not (folder / "pretrain").exists():
        if status := run(PLAN[first], folder.with_name(first)):
            return status
        shutil.copytree(folder.with_name(first), folder / "pretrain")
    training = ["train", f"--config={experiment.config}", f"--workdir={folder}"]
    commands = [[*training, *flags(experiment.changes)]]
    commands += [["evaluate", str(folder), *flags(test, "eval.")] for test in experiment.tests]
    return next(filter(None, map(cli.main, commands)), 0)


def flags(changes: Changes, section: str = "") -> list[str]:
    return [f"--config.{section}{key}={value}" for key, value in changes.items()]


def copy(source: Path, target: Path, *names: str) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for name in names:
        with atomic.replacing(target / name) as scratch:
            shutil.copyfile(source / name, scratch)


if __name__ == "__main__":
    sys.exit(main())
