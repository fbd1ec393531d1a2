"""Time and memory of DP-means on many embeddings, and how the memory grows with their number.

    python benchmarks/clustering.py [--points 50000] [--clusters 1000] [--dimensions 640]

Each row runs in a process of its own, so that its peak memory is its own. Times include compiling
and the attempts that overflow, since the capacity starts at its default.
"""

import argparse
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import jax
import numpy as np

from anyway_jax.clustering import dp_means, with_enough_capacity

MB = 1e6


def embeddings(points: int, clusters: int, dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    """Unit-variance centres with noise of variance 1/4, and each point's centre.

    Squared distances are about d/2 within a centre and 5d/2 between two, so λ = d parts them.
    """
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((clusters, dimensions), np.float32)
    truth = rng.integers(clusters, size=points)
    return centres[truth] + rng.standard_normal((points, dimensions), np.float32) / 2, truth


def numpy_loop(points: np.ndarray, threshold: float) -> np.ndarray:
    """The hard variant's assignments, point by point, with one matrix-vector product each."""
    means, norms = np.empty_like(points), np.empty(len(points), points.dtype)
    assignments, size = np.empty(len(points), int), 0
    for row, point in enumerate(points):
        distances = norms[:size] - 2 * (means[:size] @ point) + point @ point
        if size and distances.min() <= threshold:
            assignments[row] = distances.argmin()
        else:
            means[size], norms[size], assignments[row] = point, point @ point, size
            size += 1
    return assignments


def peak_memory() -> float:
    """This process's largest resident size in bytes, where the platform tells it."""
    if sys.platform == "win32":
        return float("nan")
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def measure(variant: str, points: int, clusters: int, dimensions: int) -> tuple[float, str]:
    """The seconds that one variant takes, and its row of the table."""
    values, truth = embeddings(points, clusters, dimensions)
    cluster = partial(dp_means, threshold=float(dimensions), assignment=variant)
    started = time.perf_counter()
    if variant == "numpy":
        assignments = numpy_loop(values, dimensions)
    else:
        result = with_enough_capacity(partial(cluster, values))
        assignments = np.asarray(result.assignments)
    seconds, peak = time.perf_counter() - started, peak_memory()

    found = len(set(assignments))
    exact = found == len(set(truth)) == len(set(zip(assignments, truth, strict=True)))
    row = f"| {variant} | {points:,} | {found:,} | {exact} | {seconds:.1f} | {peak / MB:.0f} |"
    if variant == "numpy":
        return seconds, f"{row} | |"
    program = jax.jit(partial(cluster, capacity=len(result.mask))).lower(values).compile()
    usage = program.memory_analysis()
    buffers = usage.argument_size_in_bytes + usage.temp_size_in_bytes + usage.output_size_in_bytes
    linear = (points + found) * dimensions * values.itemsize
    return seconds, f"{row} {buffers / MB:.0f} | {buffers / linear:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--points", type=int, default=50_000)
    parser.add_argument("--clusters", type=int, default=1_000)
    parser.add_argument("--dimensions", type=int, default=640)
    options = parser.parse_args()

    print(f"JAX {jax.__version__} on {jax.default_backend()}\n")
    print(
        "| Variant | Points | Clusters | Exact | Seconds | Process peak, MB | Buffers, MB "
        "| Buffers ÷ (points + clusters) × d floats |\n" + "| --- " * 8 + "|"
    )
    runs = [("soft", 0.25), ("soft", 0.5), ("soft", 1), ("soft", 2), ("hard", 1), ("numpy", 1)]
    seconds, spawn = {}, multiprocessing.get_context("spawn")
    for variant, scale in runs:
        sizes = int(scale * options.points), int(scale * options.clusters), options.dimensions
        with ProcessPoolExecutor(1, mp_context=spawn) as process:
            seconds[variant], row = process.submit(measure, variant, *sizes).result()
        print(row, flush=True)
    print(f"\nNumPy loop's time ÷ hard variant's: {seconds['numpy'] / seconds['hard']:.1f}")


if __name__ == "__main__":
    main()
