"""Time and peak memory of decoding a data set into the cache, at up to ten times mini-ImageNet.

    python benchmarks/cache_building.py [--images 60000 600000] [--scratch DIR]

Each size is a tar of distinct 84x84 JPEG files, 600 to a class, loaded as `folder` in a fresh
process. 600,000 images need 15 GB in the scratch folder, which is emptied afterwards.
"""

import argparse
import contextlib
import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

CLASS_SIZE = 600
LOAD = """
import sys, time
from anyway_jax.datasets import load_split
for _ in range(2):
    start = time.perf_counter()
    images = load_split("folder", "train", directory=sys.argv[1]).images
    print(time.perf_counter() - start)
print(len(images), images.nbytes)
"""


def jpegs(count: int) -> list[bytes]:
    """Smooth noise, which compresses to about the 2 kB of a mini-ImageNet file."""
    random = np.random.default_rng(0)
    files = []
    for _ in range(count):
        coarse = Image.fromarray(random.integers(0, 256, (10, 10, 3), np.uint8))
        coarse.resize((84, 84), Image.Resampling.BICUBIC).save(file := io.BytesIO(), "JPEG")
        files.append(file.getvalue())
    return files


def write_archive(path: Path, images: int) -> None:
    """All the images are in train. Val and test get one each, so that none is carved from it."""
    pool = jpegs(256)
    names = [f"train/{index // CLASS_SIZE}/{index}.jpg" for index in range(images)]
    with path.open("wb") as file:
        for index, name in enumerate([*names, "val/v/0.jpg", "test/t/0.jpg"]):
            # Decoders ignore what follows the picture, and it keeps the files distinct.
            content = pool[index % len(pool)] + index.to_bytes(4, "big")
            header = tarfile.TarInfo(name)
            header.size = len(content)
            padding = bytes(-len(content) % tarfile.BLOCKSIZE)
            file.write(header.tobuf(tarfile.USTAR_FORMAT) + content + padding)
        file.write(bytes(2 * tarfile.BLOCKSIZE))


def watch(process: psutil.Popen) -> tuple[int, float]:
    """The peak resident bytes and the CPU seconds of a process with its workers, by sampling."""
    peak, seconds = 0, {}
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
            seconds |= {member.pid: sum(member.cpu_times()[:2]) for member in family}
        time.sleep(0.1)
    return peak, sum(seconds.values())


def measure(images: int, scratch: Path) -> str:
    """One row of the table."""
    archive = scratch / "images.tar"
    write_archive(archive, images)
    environment = os.environ | {"ANYWAY_CACHE_DIR": str(scratch / "cache")}
    command = [sys.executable, "-c", LOAD, str(archive)]
    start = time.perf_counter()
    with psutil.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        peak, cpu_seconds = watch(process)
        cores = cpu_seconds / (time.perf_counter() - start)
        if process.returncode:
            sys.exit("Loading failed.")
        cold, warm, count, size = map(float, process.stdout.read().split())
    return (
        f"| {count:,.0f} | {size / 1e9:.1f} GB | {cold:.0f} s | {count / cold:,.0f} | {cores:.1f} "
        f"| {peak / 1e9:.2f} GB | {warm * 1e3:.0f} ms |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--images", type=int, nargs="+", default=[60_000, 600_000])
    parser.add_argument("--scratch", type=Path, help="by default, the system's temporary folder")
    arguments = parser.parse_args()
    print("| Images | Cache | First load | Images/s | Cores busy | Peak memory | Later loads |")
    print("| --- " * 7 + "|", flush=True)
    for images in arguments.images:
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
            print(measure(images, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
