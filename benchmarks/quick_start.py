"""Times the whole quick start from a cold cache: ours, an earlier commit's, and PyTorch's.

python benchmarks/quick_start.py [--commit 78ef2d9] [--rounds 2]
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

ROOT = Path(__file__).parents[1]


def installed(commit: str, folder: Path) -> Path:
    """A folder from which Python imports the package as it was at that commit."""
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", commit, "anyway_jax", "configs"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    (folder / "configs").rename(folder / "anyway_jax" / "configs")
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return folder


def timed(command: list[str], package: Path) -> tuple[float, list[float]]:
    """The seconds that the command takes, and the accuracies that it writes to results.json."""
    with tempfile.TemporaryDirectory() as folder:
        changes = {"ANYWAY_CACHE_DIR": f"{folder}/cache", "PYTHONPATH": str(package)}
        began = time.perf_counter()
        subprocess.check_output([sys.executable, *command], cwd=folder, env=os.environ | changes)
        seconds = time.perf_counter() - began
        [results] = Path(folder).rglob("results.json")
        return seconds, [row["accuracy"] for row in json.loads(results.read_bytes())["results"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default="78ef2d9", help="what HEAD is compared with")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    ours = ["-m", "anyway_jax.main", "--config=amaml", "--config.learner.transductive=True"]
    with tempfile.TemporaryDirectory() as folder:
        now, then = (
            installed("HEAD", Path(folder, "now")),
            installed(options.commit, Path(folder, "then")),
        )
        sides = {"HEAD": (ours, now), options.commit: (ours, then)}
        if importlib.util.find_spec("torch"):
            sides["PyTorch"] = ([str(Path(__file__).with_name("quick_start_torch.py"))], now)
        runs: dict[str, list[tuple[float, list[float]]]] = {name: [] for name in sides}
        for turn in range(options.rounds):
            for name in list(sides)[:: -1 if turn % 2 else 1]:
                runs[name].append(timed(*sides[name]))
    base = statistics.median(seconds for seconds, _ in runs["HEAD"])
    rows = [
        [
            name,
            ", ".join(f"{seconds:.1f}" for seconds, _ in own),
            f"{statistics.median(seconds for seconds, _ in own) / base:.2f}",
            " / ".join(f"{100 * accuracy:.1f}" for accuracy in own[0][1]),
        ]
        for name, own in runs.items()
    ]
    print(tabulate(rows, ["Side", "Seconds", "Ratio", "3 / 5 / 10 ways, %"], "github"))


if __name__ == "__main__":
    main()
