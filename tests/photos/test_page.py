"""The labelling page, in a real browser and by keyboard."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from anyway_jax.photos.model.file import read_labels
from tests.photos.browser import chromium, serving
from tests.photos.commands import rows_of
from tests.photos.pictures import save_pictures

NAMES = ["owl", "<img src=x onerror=alert(1)>", "wren", "fox"]
expect.set_options(timeout=60_000)


@pytest.fixture
def open_page():
    """Opens a tab. Its script errors, and requests to other places, fail the test."""
    faults = []
    with chromium() as browser:

        def open_(address, width=1200):
            page = browser.new_page(viewport={"width": width, "height": 800})
            page.on("pageerror", faults.append)
            page.on("dialog", faults.append)
            page.on("request", lambda to: to.url.startswith(address) or faults.append(to.url))
            page.goto(address)
            return saved(page)

        yield open_
    assert faults == []


def saved(page):
    expect(page.locator("#status")).to_have_text("Saved")
    return page


def keys(page, *presses):
    """A key by its name, or in a list some text to type."""
    for press in presses:
        page.keyboard.type(*press) if isinstance(press, list) else page.keyboard.press(press)
    return saved(page)


def sections(page):
    entries = page.locator("#sections button").all()
    return {e.locator("bdi").inner_text(): int(e.locator("small").inner_text()) for e in entries}


def kind_of(image):
    return int(image.get_attribute("alt").split("-")[0])


def labels():
    return sorted(read_labels(Path("m")).examples.answers().values())


def answer(page, view):
    """Answers truthfully, with one key if the class is offered."""
    name = NAMES[kind_of(page.locator(f"#{view} .asked"))]
    offered = page.locator(f"#{view} .answer bdi").all_inner_texts()
    keys(page, *([str(offered.index(name) + 1)] if name in offered else ["n", [name], "Enter"]))


def test_from_no_labels_to_sorted_folders_with_a_kill_on_the_way(
    command, network, open_page, tmp_path
):
    for kind in range(4):
        save_pictures(Path("photos"), kind, range(12))
    arguments = ("photos", "--model=m", f"--encoder={network}")
    with serving(*arguments) as (server, address):
        page = open_page(address)
        assert list(sections(page).values()) == [12] * 4
        assert sorted(sections(keys(page, "g", "Enter")).values()) == [12, 12, 24]
        assert list(sections(keys(page, "s")).values()) == [12] * 4

        first = NAMES[kind_of(page.locator(".tile img").first)]
        assert sections(keys(page, "n", [first], "Enter"))[first] == 12
        assert first not in sections(keys(page, "z")) and labels() == []

        keys(page, "q")
        for _ in NAMES:
            answer(page, "questions")
        assert labels() == sorted(NAMES)

        other = open_page(address, width=380)
        assert sections(other).keys() >= set(NAMES)
        assert other.evaluate("document.documentElement.scrollWidth") <= 380
        keys(other, "d", ["empty"], "Enter")
        expect(keys(page, "p").locator("#sections")).to_contain_text("empty")

        server.kill()
        page.keyboard.press("y")
        page.keyboard.press("q")
        page.keyboard.press("1")
        expect(page.locator("#status")).to_have_text("Not saved")
        assert labels() == sorted(NAMES)

    with serving(*arguments) as (_, address):
        page = open_page(address)
        assert sections(page)["empty"] == 0
        page.locator("#rate").fill("0")
        assert sections(saved(page)) == {"empty": 0} | dict.fromkeys(NAMES, 12)

        page.locator("#sections button", has_text="owl").click()
        keys(page, "Shift+ArrowRight", "Shift+ArrowRight", "m", ["emp"], "Enter")
        assert labels().count("empty") == 3
        page.reload()
        saved(page).locator("#sections button", has_text="empty").click()
        assert "empty" not in sections(keys(page, "n", ["owl"], "Enter"))
        assert labels().count("owl") == 4
        assert "owl" not in sections(keys(page, "x"))
        keys(page, "z").locator("#sections button", has_text="owl").click()
        keys(page, "a", "Enter")
        assert labels().count("owl") == 12
        expect(page.locator("#viewer-image")).to_have_js_property("naturalWidth", 48)

        keys(page, "Escape", "c", "s")
        for _ in range(3):
            answer(page, "check")
        expect(page.locator("#check-result")).to_contain_text("3 of 3 were sorted right")

        assert command("fit --model=m --forget-class=fox")[0] == 0
        expect(keys(page, "p").locator("#sections")).not_to_contain_text("fox")
        keys(page, "q")
        answer(page, "questions")

        keys(page, "f").get_by_label("A table of all photos").check()
        page.locator("#write").press("Enter")
        expect(page.locator("#written")).to_contain_text("48 copied")
    folders = {path.parent.name for path in Path("sorted").rglob("*.png")}
    kinds = [{path.name[0] for path in Path("sorted", name).iterdir()} for name in folders]
    assert sorted(map(sorted, kinds)) == [["0"], ["1"], ["2"], ["3"]]
    assert command("predict photos --model=m --out=again.csv")[0] == 0
    for ours, theirs in zip(rows_of("sorted.csv"), rows_of("again.csv"), strict=True):
        assert ours["label"] == theirs["label"] == NAMES[int(re.split("[/-]", ours["path"])[1])]
