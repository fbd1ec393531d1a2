"""Times training updates and test episodes beside PyTorch. docs/performance.md has the method.

pip install torch higher torchopt && pip install --no-deps easyfsl
python benchmarks/speed.py [--rows maml-28 'protonet*'] [--library] [--platform gpu]
"""

import argparse
import contextlib
import dataclasses
import fnmatch
import importlib.util
import math
import os
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from speed_cases import CASES, Case, Reference
from speed_process import SideProcess

OURS, LIBRARY, DEFAULT, EQUAL = "ours", "library", "default", "equal"
_TITLES = {
    "cpu": ("Peer", "Peer with our allocator", "equal allocators"),
    "gpu": ("Eager peer", "Fastest peer", "fastest peer"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Measurement:
    """One case's figures. The dictionaries are keyed by side."""

    case: Case
    rounds: dict[str, list[float]]
    auditions: dict[str, dict[str, float]]
    memory: dict[str, int]
    compile_seconds: float
    matmul_rate: float
    versions: str

    def seconds(self, side: str) -> float:
        return statistics.median(self.rounds[side])

    def ratios(self, peer: str, ours: str = OURS) -> str:
        """The median and the range of the rounds' ratios."""
        ratios = [a / b for a, b in zip(self.rounds[peer], self.rounds[ours], strict=True)]
        return f"{statistics.median(ratios):.2f} ({min(ratios):.1f}–{max(ratios):.1f})"


def start_sides(
    case: Case, options: argparse.Namespace, stack: contextlib.ExitStack
) -> dict[str, SideProcess]:
    platform = options.platform
    sides = {
        OURS: SideProcess("speed_jax", case, platform, True),
        EQUAL: SideProcess("speed_torch", case, platform, True),
    }
    if options.library or platform == "gpu":
        sides[DEFAULT] = SideProcess("speed_torch", case, platform, False)
    if options.library:
        sides[LIBRARY] = SideProcess("speed_jax", case, platform, False)
    for side in sides.values():
        stack.callback(side.close)
    return sides


def measure_together(cases: list[Case], options: argparse.Namespace) -> Iterator[Measurement]:
    """Our programs for these rows compile side by side. Then one row is timed after another."""
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(cases)) as threads:
        rows = [start_sides(case, options, stack) for case in cases]
        for side in (side for sides in rows for side in sides.values()):
            side.ready.result()
        starts = list(threads.map(lambda sides: sides[OURS].call("start"), rows))
        for case, sides, start in zip(cases, rows, starts, strict=True):
            yield measure(case, sides, *start, options)


def measure(
    case: Case,
    sides: dict[str, SideProcess],
    reference: Reference,
    first_seconds: float,
    options: argparse.Namespace,
) -> Measurement:
    """Checks that all sides agree, then lets them take turns. Only one works at any time."""
    on_gpu = options.platform == "gpu"
    if options.library:
        sides[LIBRARY].call("start")
    auditions = {
        name: sides[name].call("audition", reference, not options.eager)
        for name in (DEFAULT, EQUAL)
        if name in sides
    }
    units = 1 if case.method == "test" else 20 if on_gpu else 6 if case.size == 28 else 1
    count = options.rounds or (5 if case.size == 28 and case.method != "test" else 3)
    rounds: dict[str, list[float]] = {name: [] for name in sides}
    for side in sides.values():  # The first calls fault their memory in.
        side.call("run", min(units, 2))
    for turn in range(count):
        for name in list(sides)[:: -1 if turn % 2 else 1]:
            time.sleep(0.2)  # The last side's threads may still be spinning.
            rounds[name].append(sides[name].seconds("run", units) / units)
    return Measurement(
        case=case,
        rounds=rounds,
        auditions=auditions,
        memory={
            name: side.call("device_memory") if on_gpu else side.peak_memory()
            for name, side in sides.items()
        },
        compile_seconds=first_seconds - statistics.median(rounds[OURS]),
        matmul_rate=max(sides[name].call("matmul_rate") for name in (OURS, EQUAL)),
        versions=f"{sides[OURS].call('version')}; {sides[EQUAL].call('version')}",
    )


def speed_row(result: Measurement, platform: str) -> dict[str, str]:
    plain, tuned, ratio = _TITLES[platform]
    row = {
        "Row": result.case.name,
        "Ours, ms": f"{1e3 * result.seconds(OURS):.1f}",
        f"{tuned}, ms": f"{1e3 * result.seconds(EQUAL):.1f}",
        f"Ratio, {ratio}": result.ratios(EQUAL),
    }
    if DEFAULT in result.rounds:
        row[f"{plain}, ms"] = f"{1e3 * result.seconds(DEFAULT):.1f}"
        row["Ratio"] = result.ratios(DEFAULT)
    if LIBRARY in result.rounds:
        row["Untuned library, ms"] = f"{1e3 * result.seconds(LIBRARY):.1f}"
        row["Ratio, neither tuned"] = result.ratios(DEFAULT, LIBRARY)
    return row


def cost_row(result: Measurement, matmul_rate: float) -> dict[str, str]:
    share = result.case.operations() / matmul_rate
    return {
        "Row": result.case.name,
        "Compiling, s": f"{result.compile_seconds:.1f}",
        "Our peak, GB": f"{result.memory[OURS] / 1e9:.2f}",
        "Peer's peak, GB": f"{result.memory[EQUAL] / 1e9:.2f}",
        "Our share of the matrix rate": f"{share / result.seconds(OURS):.0%}",
        "Peer's share": f"{share / result.seconds(EQUAL):.0%}",
    }


def peers_row(result: Measurement, platform: str) -> dict[str, str]:
    def listed(side: str) -> str:
        return ", ".join(
            f"{name} is not installed" if math.isnan(seconds) else f"{name} {1e3 * seconds:.1f}"
            for name, seconds in result.auditions[side].items()
        )

    titles = dict(zip((DEFAULT, EQUAL), _TITLES[platform], strict=False))
    columns = {f"{titles[side]}: ms per task": listed(side) for side in result.auditions}
    return {"Row": result.case.name, **columns}


def table(rows: list[dict[str, str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def report(results: list[Measurement], platform: str) -> None:
    rate = max(result.matmul_rate for result in results)
    print(f"{results[0].versions}; matrix products at {rate / 1e9:.0f} GFLOP/s.\n")
    print(table([speed_row(result, platform) for result in results]))
    print(table([cost_row(result, rate) for result in results]))
    print(table([peers_row(result, platform) for result in results]))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = [case.name for case in CASES]
    parser.add_argument("--rows", nargs="+", default=["*"], help=f"patterns: {', '.join(names)}")
    parser.add_argument("--rounds", type=int, help="turns for each side; by default 3 to 5")
    parser.add_argument("--platform", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument(
        "--library", action="store_true", help="also time both sides without our process settings"
    )
    parser.add_argument("--eager", action="store_true", help="leaves torch.compile out")
    parser.add_argument(
        "--together", type=int, default=1, metavar="N", help="rows that compile at the same time"
    )
    options = parser.parse_args()
    for pattern in options.rows:
        if not fnmatch.filter(names, pattern):
            parser.error(f"no row matches {pattern!r}. The rows are {', '.join(names)}.")
    if options.together < 1 or (options.rounds is not None and options.rounds < 1):
        parser.error("--rounds and --together must be at least 1.")
    if not importlib.util.find_spec("torch"):
        parser.error("the peers need PyTorch: pip install torch")
    return options


def main() -> None:
    options = parse_options()
    # JAX would otherwise reserve most of a GPU, and leave PyTorch none.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    results: list[Measurement] = []
    cases = [one for one in CASES if any(fnmatch.fnmatch(one.name, p) for p in options.rows)]
    try:
        for first in range(0, len(cases), options.together):
            for result in measure_together(cases[first : first + options.together], options):
                results.append(result)
                print(" | ".join(speed_row(result, options.platform).values()), file=sys.stderr)
    finally:  # A failed check or Ctrl-C keeps the finished rows.
        if results:
            report(results, options.platform)


if __name__ == "__main__":
    main()
