"""The labelling page's part of `waits.py`: `anyway-jax label` on a new pile, in Chromium."""

import re
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator

from playwright.sync_api import Page, sync_playwright

ANSWERS = 30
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
ANSWER = """async () => {
    const asked = () => document.querySelector("#question:not([hidden]) .asked");
    while (!asked()) await new Promise(requestAnimationFrame);
    await asked().decode();
    await new Promise(requestAnimationFrame);
    const box = document.querySelector("#question input");
    box.value = asked().alt.split("-")[0];
    box.oninput();
    const began = performance.now(), status = document.getElementById("status");
    box.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
    await new Promise(requestAnimationFrame);
    const shown = performance.now() - began;
    while (status.textContent !== "Saved") await new Promise((done) => setTimeout(done, 10));
    return [shown, performance.now() - began];
}"""


def answers(page: Page, when: str) -> Iterator[tuple[str, float]]:
    """Answers truthfully. A photo's name begins with its class."""
    shown, saved = zip(*(page.evaluate(ANSWER) for _ in range(ANSWERS)), strict=True)
    yield f"{when}: an answer shows, median", statistics.median(shown) / 1e3
    yield f"{when}: it is saved, median", statistics.median(saved) / 1e3
    yield f"{when}: it is saved, slowest", max(saved) / 1e3


def page_waits(command: list[str]) -> Iterator[tuple[str, float]]:
    """Each wait, and its seconds."""
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page, began = browser.new_page(viewport={"width": 1280, "height": 800}), time.perf_counter()
        page.set_default_timeout(3_600_000)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                addresses = (re.search(r"http://\S+", line) for line in server.stdout)
                page.goto(f"{next(filter(None, addresses))[0]}#questions")
                page.wait_for_selector(".asked")
                yield "Until the first question", time.perf_counter() - began
                yield from answers(page, "At first")
                page.wait_for_selector("#counts:not(:has-text('Embedding'))")
                yield "Until the whole pile shows", time.perf_counter() - began
                page.keyboard.press("Alt+p")
                yield "A frame while scrolling", statistics.median(page.evaluate(SCROLL)) / 1e3
                page.keyboard.press("Alt+a")
                page.get_by_role("button", name="Label them").click()
                page.keyboard.press("Alt+q")
                yield from answers(page, "After accepting a class")
            finally:
                server.terminate()
