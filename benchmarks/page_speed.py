"""Times the labelling page on a pile of 20,000 photos that are already embedded, in Chromium.

python benchmarks/page_speed.py [--photos 20000]

The pile repeats the benchmark's photos of mini-ImageNet, each time with noise on its embedding.
"""

import argparse
import hashlib
import multiprocessing
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from photos_data import photos
from playwright.sync_api import Page, sync_playwright
from threadpoolctl import threadpool_limits

TOKEN, ANSWERS = "benchmark", 40
SCROLL = """async () => {
    const grid = document.getElementById("grid"), gaps = [];
    let last = await new Promise(requestAnimationFrame);
    for (let frame = 0; frame < 300; frame++) {
        grid.scrollTop += 30;
        const now = await new Promise(requestAnimationFrame);
        gaps.push(now - last);
        last = now;
    }
    return gaps;
}"""
ANSWER = """async (key) => {
    await document.querySelector(".asked").decode();
    await new Promise(requestAnimationFrame);
    const box = document.querySelector("#question input");
    box.value = key;
    box.oninput();
    const began = performance.now(), status = document.getElementById("status");
    box.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
    await new Promise(requestAnimationFrame);
    const shown = performance.now() - began;
    while (status.textContent !== "Saved") await new Promise((done) => setTimeout(done, 10));
    return [shown, performance.now() - began];
}"""


def serve(count: int, folder: Path, ports: multiprocessing.Queue) -> None:
    from aiohttp import web

    from anyway_jax.photos.app import server
    from anyway_jax.photos.app.session import Session
    from anyway_jax.photos.embedding.encoder import DEFAULT_ENCODER, open_encoder
    from anyway_jax.photos.embedding.images import embed_images
    from anyway_jax.photos.pile import Pile
    from anyway_jax.tuning import cache_compilations, tune_process

    tune_process()
    cache_compilations()
    classes, encoder = photos("test", "mini-ImageNet"), open_encoder(DEFAULT_ENCODER)
    files = [path for own in classes for path in own]
    real, rows = embed_images(encoder, files).features, np.arange(count) % len(files)
    noise = np.random.default_rng(0).normal(0, real.std() / 2, (count, real.shape[1]))
    pile = Pile(
        paths=[files[row] for row in rows],
        names=[str(files[row]) for row in rows],
        keys=[hashlib.sha256(str(row).encode()).digest() for row in range(count)],
        features=np.float32(real[rows] + noise),
        boxes=[None] * count,
        skipped=[],
    )
    began, session = time.perf_counter(), Session(folder / "model", encoder, pile)
    print(f"Opening the pile: {time.perf_counter() - began:.1f} s", flush=True)
    starts = {f"class {n}": n * len(classes[0]) for n in range(len(classes))}
    session.change([{"do": "label", "name": y, "rows": [n, n + 1]} for y, n in starts.items()])
    with server.listening(0) as listener, threadpool_limits(1):  # As the command does.
        ports.put(port := listener.getsockname()[1])
        web.run_app(server.make_app(session, TOKEN, port), sock=listener, print=None)


def report(what: str, milliseconds: list[float]) -> None:
    middle, high = statistics.median(milliseconds), np.quantile(milliseconds, 0.9)
    print(f"{what}: median {middle:.0f} ms, 90% within {high:.0f}, most {max(milliseconds):.0f}")


def answer(page: Page, what: str, keys: str) -> None:
    shown, saved = zip(*(page.evaluate(ANSWER, key) for key in keys), strict=True)
    report(f"{what} shows", list(shown))
    report(f"{what} is saved, and the pile sorted anew", list(saved))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=20_000)
    context, count = multiprocessing.get_context("spawn"), parser.parse_args().photos
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        ports = context.Queue()
        context.Process(target=serve, args=(count, Path(folder), ports), daemon=True).start()
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.goto(f"http://127.0.0.1:{ports.get(timeout=900)}/{TOKEN}/#questions")
        page.wait_for_selector(".asked")
        answer(page, "An answer", "1" * ANSWERS)
        page.keyboard.press("Alt+p")
        report("A frame while scrolling", page.evaluate(SCROLL))
        page.keyboard.press("Alt+a")
        page.get_by_role("button", name="Label them").click()
        page.keyboard.press("Alt+q")
        answer(page, "An answer after a whole class was accepted", "1" * 10)


if __name__ == "__main__":
    main()
