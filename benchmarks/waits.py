"""What a user waits for, from the start of a process to its end, on a small and a large input.

    python benchmarks/waits.py [PART...]

The parts are start, data, train, test, clustering and photos. Each begins with an empty cache.
The tests need Omniglot, and the photos car_photos.tar.gz, under ANYWAY_DATA_DIR.
"""

import contextlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import photos_data
from cache_building import write_archive
from PIL import Image

Waits = Iterator[tuple[str, float]]
COMMAND = [sys.executable, "-m", "anyway_jax.cli"]
CAMERA = 1600, 1200


def timed(words: list[str]) -> float:
    began = time.perf_counter()
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    return time.perf_counter() - began


def command(line: str) -> float:
    return timed([*COMMAND, *line.split()])


def script(code: str) -> float:
    return timed([sys.executable, "-c", f"import anyway_jax as aj; {code}"])


def start() -> Waits:
    yield "`anyway-jax --help`", command("--help")
    yield "`from anyway_jax import maml`", script("aj.maml")
    yield "`anyway-jax train --help`", command("train --help")


def data() -> Waits:
    for count in (1200, 60_000):
        write_archive(Path(f"{count}.tar"), count)
        load = f"aj.datasets.load_split('folder', 'train', directory='{count}.tar')"
        yield f"Caching {count:,} JPEG files", script(load)


def train() -> Waits:
    yield "The quick start, from an empty cache", command("train --config=amaml --workdir=cold")
    yield "The same again", command("train --config=amaml --workdir=warm")
    for size, steps in ((28, 600), (84, 60)):
        keys = {"data.image_size": size, "train.steps": steps, "train.meta_batch": 4}
        keys |= {"val.every": steps, "val.episodes": 1, "eval.episodes": 1}
        flags = " ".join(f"--config.{key}={value}" for key, value in keys.items())
        line, what = f"train --config=protonet {flags}", f"{steps} updates at {size} pixels"
        command(f"{line} --config.train.steps=0 --workdir=data{size}")  # Caches the images.
        call = f"aj.train(aj.load_config('protonet', {keys}), "
        yield f"{what}, by the command", command(f"{line} --workdir=command{size}")
        yield f"{what}, in a script", script(f"{call}'script{size}')")
        late = f"import jax; jax.devices(); {call}'late{size}')"
        yield f"{what}, in a script that has started JAX", script(late)


def test() -> Waits:
    script("aj.datasets.load_split('omniglot', 'test')")
    for what, keys in {
        "600 semi-supervised 5-way episodes": "ways=5 unlabelled=5 distractors=5 episodes=600",
        "100 episodes of 200 ways": "ways=200 episodes=100",
        "5 episodes of all 1,692 classes": "protocols=all_classes shots=10 queries=10 episodes=5",
    }.items():
        flags = " ".join(f"--config.eval.{key}" for key in f"shots=1 queries=5 {keys}".split())
        yield what, command(f"evaluate variadic-omniglot {flags}")


def clustering() -> Waits:
    for points in (1000, 100_000):
        code = f"""import sys; sys.path.append({str(Path(__file__).parent)!r})
from clustering import *
x, _ = embeddings({points}, {points // 50}, 640)
with_enough_capacity(partial(dp_means, x, threshold=640.0)).means.block_until_ready()"""
        yield f"Clustering {points:,} points of 640 dimensions", script(code)


def write_photos(folder: Path, jpegs: list[list[bytes]], each: range) -> None:
    """Class folders. Decoders ignore what follows a picture, and it keeps the files distinct."""
    for label, own in enumerate(jpegs):
        (folder / f"c{label}").mkdir(parents=True)
        for number in each:
            content = own[number % len(own)] + number.to_bytes(4)
            (folder / f"c{label}" / f"c{label}-{number}.jpg").write_bytes(content)


def as_from_a_camera(path: Path) -> bytes:
    Image.open(path).resize(CAMERA, Image.Resampling.BILINEAR).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def photos() -> Waits:
    from page_speed import page_waits

    jpegs = [list(map(as_from_a_camera, own)) for own in photos_data.photos("test", "car photos")]
    for name, each in {"few": range(3), "some": range(3, 13), "many": range(13, 263)}.items():
        write_photos(Path(name), jpegs, each)
    label = [*COMMAND, "label", "many", "--model=page.model", "--no-browser"]
    yield from ((f"`label`, 5,000 new photos. {what}", wait) for what, wait in page_waits(label))
    shutil.rmtree(Path(os.environ["ANYWAY_CACHE_DIR"], "compiled"))
    yield "`fit`, 60 new photos", command("fit few --model=few.model")
    yield "`predict`, 200 new photos", command("predict some --model=few.model --out=some.csv")
    yield "`embed`, 200 new photos", command("embed some --out=some.npz")
    yield "`fit`, beside 5,000 embedded ones", command("fit few --unlabelled=many --model=m.model")
    yield "`predict` of those", command("predict many --model=m.model --out=many.csv")
    yield "Sorting them into folders", command("predict many --model=m.model --folders=sorted")


def main() -> None:
    parts = {part.__name__: part for part in (start, data, train, test, clustering, photos)}
    if not set(sys.argv[1:]) <= parts.keys():
        sys.exit(__doc__)
    print("| Wait | Seconds |\n| --- | --- |")
    for name in sys.argv[1:] or parts:
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.chdir(folder),
            mock.patch.dict(os.environ, ANYWAY_CACHE_DIR=f"{folder}/cache"),
        ):
            for what, seconds in parts[name]():
                print(f"| {what} | {seconds:.{1 if seconds > 2 else 2}f} |", flush=True)


if __name__ == "__main__":
    main()
