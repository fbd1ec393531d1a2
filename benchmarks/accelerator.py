"""Checks and times this machine's accelerator, and writes one report. The same command resumes.

    python benchmarks/accelerator.py                       # every learner, then every row
    python benchmarks/accelerator.py --only 'check*' 'time maml-84'
    python benchmarks/accelerator.py --train amaml:mini_imagenet_1shot --data DIR

It stops within its minutes, whatever is left. launch/accelerator.sh installs what it needs first.
"""

import argparse
import contextlib
import fnmatch
import functools
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from multiprocessing.managers import SyncManager
from pathlib import Path
from threading import Barrier, BrokenBarrierError, Lock
from typing import Any

from speed_cases import CASES, Case

from anyway_jax import storage
from anyway_jax.runs.factories import BUILT_IN

Result = dict[str, Any]
_SECONDS_TO_SAVE, _SECONDS_TO_WAIT = 30, 120
_CHECKS = {f"check {name}": name for name in BUILT_IN["learner"]}
_ROWS = {f"time {case.name}": case for case in CASES}


def describe(platform: str) -> Result:
    import jax

    devices = [device.device_kind for device in jax.devices(platform)]
    return {"devices": devices, "jax": jax.__version__, "python": sys.version.split()[0]}


def check(name: str, platform: str) -> Result:
    import jax
    from accelerator_checks import compare

    return compare(name, jax.devices(platform)[0])


def timing(case: Case, ready: Barrier, turn: Lock, platform: str) -> Result:
    """Compiles beside the other workers. Once they are all ready, each has the device in turn."""
    units = 1 if case.method == "test" or platform == "cpu" else 50
    try:
        from speed_jax import Side

        side = Side(case, platform, tuned=platform == "cpu")
        _, first = side.start()
    finally:
        with contextlib.suppress(BrokenBarrierError):  # One slow row must not hold up the others.
            ready.wait(_SECONDS_TO_WAIT)
    with turn:
        usual = statistics.median(timeit.repeat(lambda: side.run(units), number=1, repeat=3))
    return {"ms": round(1e3 * usual / units, 1), "compiling_s": round(first - usual / units, 1)}


def attempt(job: Callable[[str], Result], platform: str) -> Result:
    """A failure is a finding too, and the other parts go on."""
    try:
        return job(platform)
    except Exception as error:
        return {"passed": False, "error": f"{type(error).__name__}: {error}"}


def rounds_of(
    names: list[str], workers: int, shared: SyncManager
) -> Iterator[dict[str, Callable[[str], Result]]]:
    """The jobs that may run side by side: all the checks, and then a row for each worker."""
    yield {name: functools.partial(check, _CHECKS[name]) for name in names if name in _CHECKS}
    rows = [name for name in names if name in _ROWS]
    for some in (rows[first : first + workers] for first in range(0, len(rows), workers)):
        turns = shared.Barrier(len(some)), shared.Lock()
        yield {name: functools.partial(timing, _ROWS[name], *turns) for name in some}


def measure(report: Result, options: argparse.Namespace, deadline: float) -> list[str]:
    """Adds the parts that have not passed yet, and returns those that there was no time for."""
    parts = [*_CHECKS, *_ROWS]
    chosen = [name for name in parts if any(fnmatch.fnmatch(name, one) for one in options.only)]
    if not chosen:
        sys.exit(f"Error: --only matches none of: {', '.join(parts)}.")
    left = [name for name in chosen if not report.get(name, {"passed": False}).get("passed", True)]
    # Other processes have the device, since they can be ended in the middle of a compilation.
    context = multiprocessing.get_context("spawn")
    with context.Manager() as shared, context.Pool(options.workers) as workers:

        def run(jobs: dict[str, Callable[[str], Result]]) -> Iterator[tuple[str, Result]]:
            pending = [workers.apply_async(attempt, (x, options.platform)) for x in jobs.values()]
            for name, one in zip(jobs, pending, strict=True):
                one.wait(max(deadline - time.monotonic(), 0))
                if one.ready():
                    yield name, one.get()
            if not all(one.ready() for one in pending):
                raise multiprocessing.TimeoutError

        with contextlib.suppress(multiprocessing.TimeoutError):
            [(_, machine)] = run({"machine": describe})
            if "error" in machine:
                sys.exit(f"Error: JAX finds no {options.platform}. {machine['error']}")
            if report.setdefault("machine", machine) != machine:
                sys.exit(f"Error: {options.out} is from another machine. Name a new --out.")
            for jobs in rounds_of(list(left), options.workers, shared):
                for name, result in run(jobs):
                    report[name] = result
                    left.remove(name)
                    print(f"{name}: {result}", flush=True)
                    save(report, options.out)
    return left


def train(preset: str, options: argparse.Namespace, deadline: float) -> Result | None:
    """Trains until the run ends or the time does. None if it is not finished."""
    seconds = deadline - time.monotonic() - _SECONDS_TO_SAVE
    if seconds <= 0:
        return None
    folder = options.out.with_suffix("") / preset.replace(":", "-")
    flags = [f"--config={preset}", f"--workdir={folder}", f"--platform={options.platform}"]
    with subprocess.Popen([sys.executable, "-m", "anyway_jax.main", *flags]) as process:
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            process.terminate()  # It saves, and the next call resumes.
            return None
    if status:
        return {"passed": False, "error": f"The training ended with status {status}."}
    rows = json.loads((folder / "results.json").read_bytes())["results"]
    return {"results": [{k: v for k, v in row.items() if k != "scores"} for row in rows]}


def save(report: Result, path: Path) -> None:
    storage.write_text(path, json.dumps(report, indent=1) + "\n")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--platform", choices=["gpu", "tpu", "cpu"], default="gpu")
    parser.add_argument("--out", type=Path, default=Path("accelerator-report.json"))
    parser.add_argument("--minutes", type=float, default=9.0, help="when to stop; by default 9")
    parser.add_argument("--only", nargs="+", default=["*"], help="patterns of the parts' names")
    parser.add_argument("--train", nargs="+", default=[], metavar="PRESET", help="after the parts")
    parser.add_argument("--data", help="takes the place of ANYWAY_DATA_DIR")
    parser.add_argument("--cache", help="an ANYWAY_CACHE_DIR with the data already built")
    parser.add_argument(
        "--workers", type=int, help="processes that compile at once; on a GPU, up to 6 by default"
    )
    options = parser.parse_args()
    if options.workers is None:  # A TPU serves only one process.
        options.workers = (
            min((os.cpu_count() or 2) // 2, 6) or 1 if options.platform == "gpu" else 1
        )
    if options.workers < 1:
        parser.error("--workers must be at least 1.")
    return options


def main() -> int:
    options = parse_options()
    deadline = time.monotonic() + 60 * options.minutes
    for name, folder in (("ANYWAY_DATA_DIR", options.data), ("ANYWAY_CACHE_DIR", options.cache)):
        if folder:
            os.environ[name] = folder
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The workers share the memory.
    storage.require_writable(options.out.parent, "the report")
    report = json.loads(options.out.read_bytes()) if options.out.exists() else {"format": 1}
    left = measure(report, options, deadline)
    for preset in options.train:
        if "results" not in report.get(name := f"train {preset}", {}):
            if result := train(preset, options, deadline):
                report[name] = result
            else:
                left.append(name)
    save(report, options.out)
    failed = [k for k, part in report.items() if k != "format" and not part.get("passed", True)]
    if failed:
        print(f"Failed: {', '.join(failed)}.")
    if left:
        print(f"No time was left for: {', '.join(left)}. The same command goes on with those.")
    print(f"The report is {options.out}. Please send it to us.")
    return 1 if failed else 3 if left else 0


if __name__ == "__main__":
    sys.exit(main())
