"""Each job of the manual, on the labelling page in a real browser and with a slow server."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.photos.browser import chromium, serving
from tests.photos.commands import labels, rows_of
from tests.photos.pictures import save_pictures
from tests.photos.tab import NAMES, Tab

pytestmark = pytest.mark.slow

LAYSAN, MARKUP, BLACK, ZEBRA = NAMES


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser, command):
    """Opens a tab. Its script errors, and requests to other places, fail the test."""
    faults, pages = [], []
    for kind in range(4):
        save_pictures(Path("photos"), kind, range(12))

    def open_(address, width=1200):
        pages.append(page := browser.new_page(viewport={"width": width, "height": 800}))
        page.on("pageerror", lambda fault: faults.append(fault))
        page.on("dialog", lambda fault: faults.append(fault))
        page.on("request", lambda to: to.url.startswith((address, "data:")) or faults.append(to))
        page.goto(address)
        return Tab(page).saved()

    yield open_
    for page in pages:
        page.close()
    assert faults == []


@pytest.fixture
def start(serve, visit):
    """Serves the photos, of which the first `named` kinds have two labels each."""

    def start_(named=0, *actions, width=1200, model="m"):
        page = serve(f"photos --model={model}", delay=0.2)
        given = [
            {"do": "label", "name": NAMES[kind], "rows": [12 * kind, 12 * kind + 1]}
            for kind in range(named)
        ]
        page.change(*given, *[{"do": "rate", "rate": 0}] * bool(named), *actions)
        tab = visit(page.address, width)
        tab.address, tab.saving = page.address, page.saving
        return tab

    return start_


def test_a_new_user_is_led_from_questions_to_the_check_to_the_folders(start, command):
    tab = start().shows("#guide", "Start by naming")
    for _ in range(20):
        if "no longer help." in tab.answer().saved().find("#guide").inner_text():
            break
    assert 14 <= len(labels()) < 20
    tab.click("Check the sorting").click("Check 30 photos")
    for _ in range(30):
        tab.answer()
    tab.saved().shows("#check-result", re.compile(r"\d+ of 30 were sorted right"))
    tab.click("Write the folders").page.get_by_label("A table of all photos").check()
    tab.click("Show the plan").find("summary", has_text="To copy (48)").click()
    tab.shows("#plan", "3-11.png")
    assert not Path("sorted").exists() and not Path("sorted.csv").exists()
    tab.click("Write these").shows("#written", "48 copied")
    assert command("predict photos --model=m --out=again.csv")[0] == 0
    for ours, theirs in zip(rows_of("sorted.csv"), rows_of("again.csv"), strict=True):
        assert ours["label"] == theirs["label"] == NAMES[int(Path(ours["path"]).name[0])]
    tab.page.go_back()
    expect(tab.find("#check")).to_be_visible()


def test_groups_are_merged_split_and_named_and_match_their_folders(start):
    tab = start()
    assert list(tab.sections().values()) == [12] * 4
    assert sorted(tab.keys("Alt+g", "ArrowDown", "Enter").sections().values()) == [12, 12, 24]
    assert list(tab.keys("Alt+s").sections().values()) == [12] * 4
    assert tab.keys("Alt+n", ["owl"], "Enter").sections()["owl"] == 12 == len(labels())
    groups = {name: tab.open(name).cursor() for name in tab.sections() if name != "owl"}
    tab.write()
    assert len(groups) == 3
    assert all(
        Path("sorted/_unknown", name.lower(), file).exists() for name, file in groups.items()
    )
    tab.keys("Control+z").shows("#said", "Undone: Labelled 12 photos as the new class owl")
    expect(tab.find("#photos")).to_be_visible()
    assert "owl" not in tab.sections() and labels() == {}


def test_photos_are_moved_confirmed_unlabelled_accepted_and_viewed(start):
    tab = start(4).open(ZEBRA)
    tab.keys("Shift+ArrowRight", "Shift+ArrowRight", "Alt+m", ["foal"])
    assert tab.find("#dialog img").count() == 3
    assert tab.keys("Enter").sections()["foal"] >= 3 == list(labels().values()).count("foal")
    photo = tab.keys("Control+z").saved().open(ZEBRA).cursor()
    assert tab.keys("Alt+y").saved().cursor() != photo and labels()[photo] == ZEBRA
    assert tab.keys("ArrowLeft", "Alt+u").saved() and photo not in labels()
    tab.keys("Alt+a", "Enter").saved()
    assert len(labels()) == 8
    tab.keys("Alt+a", "Tab", "Enter").saved().shows("#said", "Labelled 10 photos as zebra.")
    assert len(labels()) == 18
    expect(tab.find(".tile").first).to_have_attribute("title", re.compile("your label"))
    tab.keys("Home", "Enter")
    expect(tab.find("#viewer-image")).to_have_js_property("naturalWidth", 48)


def test_classes_are_added_renamed_merged_and_removed_only_on_purpose(start):
    tab = start(4).open(LAYSAN)
    assert tab.keys("Alt+d", ["empty"], "Enter").sections()["empty"] == 0
    tab.keys("Alt+n", "Enter").shows("#dialog", "A class has that name")
    tab.keys("Control+a", [ZEBRA], "Enter").shows("#dialog", "A class has that name")
    with tab.saving:
        photo = tab.keys("Control+a", ["Black"], "Enter").cursor()
        tab.keys("Alt+y")
    assert tab.sections() == dict.fromkeys(["Black", *NAMES[1:]], 12) | {"empty": 0}
    assert labels()[photo] == "Black"
    assert tab.keys("Alt+g", "Enter", ["foot"], "Enter").sections()[BLACK] == 24
    assert BLACK in tab.keys("Alt+x", "Enter").sections()
    assert BLACK not in tab.keys("Alt+x", "Tab", "Enter").sections()
    tab.page.reload()
    assert tab.saved().go("photos").keys("Control+z", "Control+z").sections()["Black"] == 12


def test_the_cursor_and_the_selection_stay_with_their_photo_through_a_new_sorting(start):
    wrong = {"do": "label", "name": LAYSAN, "rows": [36]}
    tab = start(3, wrong).open(LAYSAN)
    with tab.saving:
        tab.find(".tile img[alt='3-0.png']").click()
        tab.keys("Alt+m", [ZEBRA], "Enter").find(".tile:has(img[alt^='3-'])").last.click()
        photo = tab.cursor()
    tab.saved().shows(".tile.cursor", "now in zebra")
    assert tab.cursor() == photo and tab.find(".tile img[alt^='3-']").count() == 1
    tab.keys("Alt+m", ["mine"], "Enter").saved()
    assert [name for name, label in labels().items() if label == "mine"] == [photo]


def test_typing_names_the_photo_and_enter_takes_only_an_obvious_match(start):
    tab, given = start(3), {}
    for typed, name in [("Laysan", LAYSAN), ("zqx fans", "zqx fans"), ("black f", BLACK)]:
        given[tab.asked()] = name
        tab.keys([typed], "Enter").shows("#said", name)
    given[tab.asked()] = "Albatross"
    tab.keys(["Albatross"], "Enter").shows("#question", "Several match").keys("Shift+Enter").saved()
    assert labels().items() > given.items() and len(labels()) == 6 + 4


@pytest.mark.parametrize("view", ["questions", "photos"])
def test_a_typed_name_labels_the_one_photo_whatever_it_starts_with(start, view):
    tab = start(4).keys("Alt+f", f"Alt+{view[0]}")
    for name in ("4x4 truck", "2012 Audi", "hummer", "mazda", "<5 cm"):
        before, photo = labels(), tab.asked() if view == "questions" else tab.cursor()
        assert tab.keys([name], "Enter").saved() and labels() == before | {photo: name}


def test_a_number_is_a_name_where_classes_are_called_by_numbers(start):
    tab = start(3, {"do": "label", "name": "3", "rows": [36]})
    for name in ("3", "4"):
        photo = tab.asked()
        assert tab.keys(name, "Enter").saved() and labels()[photo] == name


def test_photos_opens_on_some_and_asks_before_it_takes_back_several_labels(start):
    tab = start(4, {"do": "add", "name": "000 empty"})
    tab.go("photos").shows("#section-title", LAYSAN)
    assert tab.keys("Control+a", "Alt+u", "Enter").saved() and len(labels()) == 8
    assert tab.keys("Alt+u", "Tab", "Enter").saved() and len(labels()) == 6


def test_one_gesture_gives_one_answer_and_undo_shows_the_photo_again(start):
    tab = start(4)
    photo = tab.asked()
    tab.find(".answer:visible").last.dblclick(delay=60)
    tab.asked()
    tab.saved().find(".answer:visible").last.click()
    tab.asked()
    assert tab.keys("Enter", "Space", "Escape").saved() and len(labels()) == 8 + 2
    with tab.saving:
        tab.keys("Control+z", "Control+z").shows("#said", f"Undone: Labelled {photo}")
        assert tab.asked() == photo
        tab.answer()
    assert tab.saved() and labels()[photo] == NAMES[int(photo[0])] and len(labels()) == 8 + 1


def test_a_check_is_skipped_in_goes_stale_and_is_cancelled(start):
    tab = start(4).go("check").click("Check 100")
    tab.answer().asked()
    Path("photos", tab.keys("ArrowRight").saved().asked()).unlink()
    tab.shows("#check-question", "of 39").answer().saved()
    tab.shows("#check-result", re.compile("2 of 2 .* the 1 photo that you skipped"))
    tab.open(ZEBRA).keys("Alt+a", "Tab", "Enter", "+").saved().go("check")
    tab.shows("#check-result", re.compile("Out of date, since the threshold has moved .* 2 of 2"))
    tab.click("Cancel the check").saved().click("Check 30").shows("#check-question", "Photo 1 of")


def test_the_finish_keeps_its_settings_and_writes_only_the_plan_on_show(start):
    tab = start(4).go("finish")
    tab.page.get_by_label("Where the folders go").fill("")
    tab.click("Show the plan").shows("#written", "Type a path for the folders")
    tab.page.get_by_label("Where the folders go").fill("out")
    tab.page.get_by_label("Keywords").check()
    tab.write()
    tab = start()
    photo = tab.open(ZEBRA).cursor()
    tab.go("finish").click("Show the plan").shows("#plan", "Nothing has been written")
    tab.open(ZEBRA).keys("Alt+m", ["foal"], "Enter").saved().go("finish")
    expect(tab.find("#write")).to_be_hidden()
    tab.write()
    sidecar = Path("out", "foal", f"{photo}.xmp").read_text("utf-8")
    assert "foal" in sidecar and ZEBRA not in sidecar
    tab.shows("#guide", "The results are written").go("photos").keys("+").saved().go("finish")
    tab.shows("#written", "has changed since it was written")
    expect(tab.find("#guide")).not_to_contain_text("are written")


def test_a_second_tab_and_a_command_are_followed_and_a_refusal_loses_nothing_else(
    start, visit, command
):
    tab = start(4).open(ZEBRA)
    other = visit(tab.address).open(ZEBRA)
    with tab.saving:
        for one in (tab, other):
            one.click("Remove class").click("Remove it")
        other.keys("Alt+d", ["kept"], "Enter")
    assert "kept" in other.sections()
    tab.shows("#sections", "kept")
    refusals = [one.find("#error").inner_text() for one in (tab, other)]
    assert sum("Not done: That class has been removed." in text for text in refusals) == 1
    assert command("fit --model=m --forget-class=kept")[0] == 0
    expect(tab.find("#sections")).not_to_contain_text("kept")


def test_at_400_pixels_with_100_classes_everything_is_in_reach(start):
    tab = start(
        4, *({"do": "add", "name": f"{n} {'long name ' * 5}"} for n in range(96)), width=400
    )
    for _ in range(2):
        tab.asked()
        tab.find(".answer:visible").last.click()
        expect(tab.find(".asked:visible")).to_be_in_viewport(ratio=1)
    tab.keys(["long"])
    expect(tab.find(".asked:visible")).to_be_in_viewport(ratio=1)
    tab.go("photos").click("Go to a class").keys(["95"], "Enter").shows("#section-title", "95 long")
    wide = "all => all.filter((e) => e.scrollWidth > 400 && !e.closest('.examples, input')).length"
    for view in ("questions", "photos", "check", "finish"):
        assert tab.go(view).find("body, body *").evaluate_all(wide) == 0


def test_the_page_stops_while_its_model_is_away_and_then_saves(start):
    Path("work").mkdir()
    tab = start(4, model="work/m")
    with tab.saving:
        tab.answer()
        Path("work").rename("moved")
    tab.shows("#error", "has been moved or deleted").shows("#status", "Not saved").keys(
        "1", "Enter"
    )
    Path("moved").rename("work")
    assert tab.saved() and len(labels("work/m")) == 8 + 1


def test_after_a_kill_the_page_says_what_to_repeat_and_undo_goes_on(visit, network):
    arguments = ("photos", "--model=m", f"--encoder={network}")
    with serving(*arguments) as (server, address):
        tab = visit(address).answer().saved()
        photo = tab.asked()
        tab.page.route("**/change", lambda route: None)  # It never arrives.
        tab.answer().shows("#status", "Saving")
        server.kill()
        server.wait()
        tab.page.unroute("**/change")
        tab.shows("#error", re.compile(f"repeat this 1 action:Labelled {photo}")).keys("1", "Enter")
        assert tab.find("#error li").count() == 1 == len(labels())
    with serving(*arguments) as (_, address):
        tab = visit(address).keys("Control+z").saved()
        assert labels() == {} and tab.asked() in tab.find("#said").inner_text()


def test_the_page_takes_answers_on_a_sample_and_then_shows_the_whole_pile(start, held_back):
    tab = start().shows("#counts", "8 photos, 0 labelled. Embedding the rest: 8 of 48")
    first = tab.asked()
    tab.answer().saved().go("check").shows("#check-result", "on their way").go("questions")
    second = tab.asked()
    held_back.set()
    tab.shows("#counts", re.compile("^48 photos, 1 labelled$"))
    assert tab.asked() == second
    tab.answer().saved()
    assert sum(tab.sections().values()) == 48
    assert labels() == {name: NAMES[int(name[0])] for name in (first, second)}


@pytest.mark.parametrize("group", [0, 1])
def test_an_open_group_keeps_its_kind_of_photos_when_more_arrive(start, held_back, group):
    tab = start().open(f"Group {group}")
    kind = tab.cursor()[0]
    held_back.set()
    tab.shows("#counts", re.compile("^48 photos, 0 labelled$"))
    shown = tab.find(".tile img").evaluate_all("all => all.map((one) => one.alt[0])")
    assert shown == [kind] * 12
