"""Trains every combination of seeds and settings, one after another, and summarises them.

    python launch/sweep.py runs/rates --seeds 0 1 2 --vary learner.inner_rate 0.1 0.5 \
        --config=configs/amaml.py:omniglot --config.eval.split=val

Other arguments go to `python -m anyway_jax.main`. Choose settings with eval.split=val, never on the
test classes. The same command resumes, and skips the runs that are finished.
"""

import argparse
import collections
import itertools
import json
import statistics
import subprocess
import sys
import urllib.parse
from pathlib import Path

OWN_TEST = "sweep.json"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument(
        "out", type=Path, help="the folder that gets one run folder per combination"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--vary", nargs="+", action="append", default=[], metavar=("KEY", "VALUE"))
    options, shared = parser.parse_known_args()
    if any(len(axis) < 2 for axis in options.vary):
        parser.error("--vary takes a config key and at least one value")

    axes = [[f"{key}={value}" for value in values] for key, *values in options.vary]
    figures, failed = collections.defaultdict(list), []
    for settings, seed in itertools.product(itertools.product(*axes), options.seeds):
        changes = [*settings, f"seed={seed}"]
        folder = options.out / urllib.parse.quote(",".join(changes), safe="=,()")
        command = [sys.executable, "-m", "anyway_jax.main", *shared, f"--workdir={folder}"]
        command += [f"--out={folder / OWN_TEST}", *(f"--config.{change}" for change in changes)]
        status = subprocess.call(command)
        if status < 0 or status > 128:
            return 1  # Stopped by a signal: the user wants the whole sweep to stop.
        if status:
            failed.append(folder)
            continue
        for test, figure in read_figures(folder).items():
            figures[" ".join(settings), test].append(figure)

    for (label, test), values in figures.items():
        spread = f" (deviation {statistics.stdev(values):.4f})" if len(values) > 1 else ""
        print(
            f"{label}  {test}: {statistics.mean(values):.4f}{spread}, {len(values)} seeds".strip()
        )
    for folder in failed:
        print(f"Failed: {folder}", file=sys.stderr)
    return 1 if failed else 0


def read_figures(folder: Path) -> dict[str, float]:
    """The figures of the sweep's own tests, whatever others the run has had."""
    rows = json.loads((folder / OWN_TEST).read_bytes())["results"]
    name = "{dataset} {split} {protocol} {way}-way {shot}-shot"
    return {name.format(**row): row.get("accuracy", row.get("nmi")) for row in rows}


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
