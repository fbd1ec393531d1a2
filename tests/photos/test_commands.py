"""anyway-jax fit, predict and score, as a user runs them."""

import html.parser
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

from anyway_jax import FewShotClassifier
from tests.photos.commands import CLASSES, FIT, PILE, PREDICT, correct, label, rows_of
from tests.photos.pictures import picture, save_pictures


@pytest.mark.slow
def test_fit_reports_what_is_wrong_with_the_labels(command):
    dog, two = Path("labelled", "Dog"), Path("labelled", "2")
    for clutter in (".DS_Store", "._2-0.png", "Thumbs.db", "notes.txt", "broken.jpg"):
        (dog / clutter).write_text("hello")
    Path("labelled", "empty").mkdir()
    shutil.copy(dog / "2-0.png", dog / "copy.png")
    shutil.copy(dog / "2-1.png", two / "conflict.png")
    picture(2, 2).save(dog / "burst.jpg", quality=95)
    picture(0, 50).save(dog / "wrong.png")
    status, text = command(FIT)
    sections = {part.split(" (")[0].split(",")[0]: part for part in text.split("\n\n")}
    assert status == 0 and ["Dog", "8"] in [line.split()[:2] for line in text.splitlines()]
    assert all(name in sections["Skipped files"] for name in ("notes.txt", "broken.jpg", "empty"))
    assert not any(name in text for name in (".DS_Store", "._2", "Thumbs.db"))
    assert "copy.png" in sections["Duplicates"] and "burst.jpg" in sections["Near-duplicates"]
    assert "conflict.png (2)" in sections["Conflicting labels on one photo"]
    assert "wrong.png is labelled Dog but looks like 2" in sections["Likely mislabels"]
    assert "accuracy: 95.5% (95% interval" in text  # All 22 but the mislabelled one.


def test_predict_sorts_the_pile_and_leaves_the_photos_alone(command):
    def state():
        files = [p for folder in ("pile", "labelled") for p in Path(folder).rglob("*.*")]
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}

    Path("pile", "broken.gif").write_text("GIF89a")
    before = state()
    command(FIT + " --reject-rate=0.02")
    status, text = command(PREDICT)
    rows = rows_of("out.csv")
    assert status == 0 and "broken.gif" in text and state() == before
    assert list(rows[0])[:6] == ["path", "label", "confidence", "known", "group", "corrected"]
    assert [row["label"] for row in rows[:18:6]] == ["2", "'=1+1 é & 猫", "Dog"]
    assert [(r["known"], r["group"]) for r in rows] == [("true", "")] * 18 + [("false", "0")] * 6
    assert "1" in [row["label_next"] for row in rows[18:]]
    assert sorted(int(row["label_next"]) for row in rows if row["label_next"]) == [*range(1, 17)]

    shutil.rmtree("cache")
    shutil.copy(rows[7]["path"], "alone.png")
    command("predict alone.png --model=m --out=alone.csv")
    (alone,) = rows_of("alone.csv")
    assert all(alone[column] == rows[7][column] for column in ("label", "confidence", "known"))


def test_corrections_are_added_to_the_models_labels_and_never_overwritten(command):
    command(FIT)
    assert command(PREDICT)[0] == command(PREDICT)[0] == 0
    assert "no filled corrected cell" in command("fit out.csv --model=m")[1]
    correct("out.csv", {"3-20": "new", "3-21": "new", "2-20": "dog", "1-20": "'" + CLASSES[1]})
    corrected = Path("out.csv").read_bytes()
    for line in (PREDICT, "predict pile --model=m --out=b.csv --html=out.csv"):
        status, text = command(line)
        assert status == 2 and "holds corrections" in text
    assert Path("out.csv").read_bytes() == corrected

    together = command("fit labelled out.csv --encoder=NETWORK --model=fresh")[1]
    shutil.rmtree("labelled")
    for _ in range(2):
        text = command("fit out.csv --model=m")[1]
        assert "25 labelled and 20 unlabelled" in text and "dog was read as the class Dog" in text
    assert "25 labelled and 0 unlabelled" in together
    assert FewShotClassifier.load("m").predict([picture(3, 30)]).tolist() == ["new"]


def test_corrections_whose_photos_are_all_missing_leave_the_model_alone(command):
    command(FIT)
    before = Path("m").read_bytes()
    Path("c.csv").write_text("path,corrected\nmoved/a.png,Dog\n")
    status, text = command("fit c.csv --model=m")
    assert status == 2 and "None of the corrected images" in text and "a.png" in text
    assert Path("m").read_bytes() == before


def test_unreadable_labels_are_found_before_the_pile_is_embedded(command, monkeypatch):
    monkeypatch.setattr(Image.Image, "resize", lambda *_: pytest.fail("An image was embedded."))
    Path("l.csv").write_text("path,label\nlost.png,a\n")
    status, text = command("fit l.csv --unlabelled=pile --encoder=NETWORK --model=m")
    assert status == 2 and "lost.png" in text


def test_fit_names_new_classes_and_a_guessed_encoding(command):
    command(FIT)
    rows = "pile/day 1/más/3-20.PNG,hibou\npile/day 1/más/2-20.PNG,dog\n"
    Path("c.csv").write_text(f"path,corrected\n{rows}", "cp1252")
    text = command("fit c.csv --model=m")[1]
    assert "New classes among the corrections: hibou." in text and "as Windows-1252" in text


@pytest.mark.parametrize(
    ("known", "typed", "meant"),
    [
        ("blue  tit ", "Blue tit", "blue  tit "),
        ("007", "7", "007"),
        ("1e5", "1.00E+05", "1e5"),
        ("12345678901234567", "12345678901234568", "12345678901234568"),
        ("1_0", "10", "10"),
    ],
)
def test_which_class_a_typed_correction_means(command, network, known, typed, meant):
    FewShotClassifier(network, reject_rate=0).fit([picture(0, 0)], [known]).save("m")
    Path("c.csv").write_text(f"path,corrected\n{PILE}/3-20.PNG,{typed}\n", "utf-8")
    assert command("fit c.csv --model=m")[0] == 0 and label("3-20") == meant


def test_nan_is_a_name_and_no_number(command):
    Path("labelled/Dog").rename("labelled/Nan")
    assert "Labels taken back: 7" in command(f"{FIT} --forget-class=nan")[1]


@pytest.mark.slow
def test_predict_repeats_the_warning_that_the_threshold_is_a_guess(command):
    for rate, warns in ((0.2, False), (0.01, True)):
        command(f"{FIT} --reject-rate={rate}")
        assert ("The threshold is a guess" in command(PREDICT)[1]) == warns


def test_many_sidecars_share_a_line_and_do_not_bury_a_broken_image(command):
    for name in [*(f"{number}.xmp" for number in range(11)), "notes.txt", "broken.jpg"]:
        Path("pile", name).touch()
    text = command(FIT)[1]
    assert "Skipped files (13)" in text and "0.xmp and 10 more .xmp files" in text
    assert "notes.txt" in text and "broken.jpg" in text and "1.xmp" not in text


@pytest.mark.slow
def test_corrections_typed_while_predict_runs_are_kept(command, monkeypatch):
    command(FIT)
    command(PREDICT)
    picture(0, 99).save("pile/late.png")
    resize = Image.Image.resize

    def slowly(*args):
        correct("out.csv", {"3-20": "new"})
        return resize(*args)

    monkeypatch.setattr(Image.Image, "resize", slowly)
    assert command(PREDICT)[0] == 2 and "new" in Path("out.csv").read_text("utf-16")


def test_a_table_of_labels_and_a_pile_inside_the_labelled_folder(command):
    Path("labelled", "l.csv").write_text("Path;Label\n2\\0-0.png;a\nDog\\2-0.png;A\nlost.png;c\n")
    status, text = command("fit labelled/l.csv --encoder=NETWORK --model=m")
    assert status == 0 and "lost.png" in text and "class c has no usable image" in text
    assert "A and a count as separate classes" in text
    assert "Warning: Too few labels" in text and "No cross-validated accuracy" in text
    text = command("fit labelled --unlabelled=labelled/Dog --afresh --model=m")[1]
    assert "14 labelled and 7 unlabelled" in text


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.filterwarnings("ignore:Too few labels")
def test_the_contact_sheet_stands_alone_and_shows_names_as_text(command, network, monkeypatch):
    name = '"><script>alert(1)</script>'
    images = [picture(kind, number) for kind in range(3) for number in range(7)]
    FewShotClassifier(network).fit(images, [name] * 7 + ["b"] * 7 + ["c"] * 7).save("m")
    command(PREDICT + " --html=sheet.html")
    page = Page("sheet.html")
    assert name in page.text and "script" not in page.tags and page.tags.count("img") > 24
    assert all(link.startswith(("#", "data:image/jpeg;base64,/9j/")) for link in page.links)
    assert all(title in page.text for title in ("Most worth labelling next", "Group 0"))
    monkeypatch.setattr("anyway_jax.photos.outputs.contact_sheet.MAX_THUMBNAILS", 8)
    command(PREDICT + " --html=sheet.html")
    assert Page("sheet.html").tags.count("img") <= 8 + 16  # And the questions.


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit labelled", "Usage"),
        ("fit nowhere --model=n", "no folder or file nowhere"),
        ("fit labelled/Dog --model=n", "one folder for each class"),
        ("fit labelled --model=pile", "is a folder"),
        ("fit labelled --model=labelled/2/0-0.png", "named like an image"),
        ("fit labelled --model=m/n", "Cannot write the model"),
        ("fit labelled --model=n --head=look", "Did you mean looks?"),
        ("fit labelled --model=n --reject-rate=5", "0.05 for 5%"),
        ("fit labelled --model=n --encoder=dinov2", "dinov2-small"),
        ("fit labelled --model=n --images=pile", "Name the table too"),
        ("fit labelled --model=n --images=nowhere", "not a folder"),
        ("fit --model=n --forget-class=a", "no model file"),
        ("fit --model=m --forget=", "--forget is empty"),
        ("fit --model=m --forget=pile", "none to take back"),
        ("fit --model=m --forget-class=b", "Unknown class 'b'"),
        (f"fit {'x' * 300} --model=n", "Cannot use"),
        (f"predict pile --model=m --out={'x' * 300}", "Cannot use"),
        ("predict m --model=m --out=o.csv", "no images in m (m: not an image)"),
        ("predict pile --model=n --out=o.csv", "no model file"),
        ("predict pile --model=m --out=m", "also an input"),
        ("predict pile --model=m --out=o --html=o", "also the predictions"),
        ("predict pile --model=m --out=o.csv --html=m/o.html", "Cannot write the contact sheet"),
    ],
)
def test_a_mistake_is_explained_before_any_long_work(command, any_model, line, message):
    shutil.rmtree("cache")
    status, text = command(line)
    assert status == 2 and message in text and not Path("cache").exists()


def test_fit_says_how_it_read_a_tree(command):
    for split in ("train", "test"):
        for kind in ("2", "Dog"):
            shutil.copytree(Path("labelled", kind), Path("set", split, kind, "day 1"))
    text = command("fit set --encoder=NETWORK --model=m")[1]
    assert "as {train,test}/<class>/<folder>/<image>. The upper folder is the class. Only" in text
    assert FewShotClassifier.load("m").classes_.tolist() == ["2", "Dog"]


def test_flags_settle_a_tables_columns_and_images_and_leave_corrections_alone(command):
    command(FIT)
    command(PREDICT)
    correct("out.csv", {"3-20": "new"})
    Path("tables").mkdir()
    Path("tables/t.csv").write_text(
        "shot,thumb,animal,site\n0-0.png,a.png,x,n\n2-0.png,b.png,y,s\n"
    )
    line = "fit tables/t.csv out.csv --model=m --afresh --images=labelled --path-column=shot"
    status, text = command(line)
    assert status == 2 and "--label-column" in text
    text = command(f"{line} --label-column=animal")[1]
    assert "images from column shot and labels from column animal" in text
    assert FewShotClassifier.load("m").classes_.tolist() == ["new", "x", "y"]
    assert "24 labelled" in command("fit out.csv --label-column=label --model=m --afresh")[1]


def test_predict_takes_another_reject_rate_and_leaves_the_model_alone(command):
    command(FIT)
    before, counts = Path("m").read_bytes(), []
    for rate in (0, 0.05, 0.6):
        assert command(f"{PREDICT} --reject-rate={rate}")[0] == 0
        rows = sorted(rows_of("out.csv"), key=lambda row: float(row["familiarity"]))
        known = [row["known"] == "true" for row in rows]
        assert known == sorted(known)
        counts.append(sum(known))
    assert counts[0] == 24 > counts[1] > counts[2] and Path("m").read_bytes() == before


def test_a_model_is_scored_on_photos_that_it_has_not_learned(command):
    command(FIT)
    status, text = command("score labelled --model=m")
    assert status == 2 and "has learned the label of every photo" in text
    save_pictures(Path("test/dog"), 2, range(5, 10))
    save_pictures(Path("test/dog"), 0, [30])
    save_pictures(Path("test/new"), 3, range(4))
    text = command("score test --model=m")[1]
    assert "model's classes: 75.0% of 4 (95% interval 30.1% to 95.4%)" in text
    assert "other classes, called unknown: 100.0% of 4" in text and "Dog taken for 2: 1" in text


def test_only_keywords_and_the_contact_sheet_need_their_extras(command, any_model, monkeypatch):
    line = "predict pile --model=m --folders=sorted"
    Path(PILE, "0-20.xmp").write_text("a sidecar that only travels")
    assert command("predict labelled --model=m --xmp")[0] == 0
    for module in ("lxml", "jinja2"):
        monkeypatch.setitem(sys.modules, module, None)
    assert command(f"{line} --out=out.csv")[0] == 0 and Path("sorted/a/0-20.xmp").exists()
    for arguments, extra in (
        (f"{line} --xmp", "xmp"),
        (f"{line} --out=out.csv --html=out.html", "html"),
        ("predict labelled --model=m --folders=tagged", "xmp"),  # Its keywords may be stale.
    ):
        status, text = command(arguments)
        assert status == 2 and f"anyway-jax[{extra}]" in text
