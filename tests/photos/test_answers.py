"""The page, folders and tables all give answers, and the latest one wins."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image, PngImagePlugin

from anyway_jax import FewShotClassifier, InputError
from anyway_jax.checksums import checksum
from anyway_jax.photos.app.opening import open_session
from anyway_jax.photos.model.file import read_labels
from anyway_jax.photos.outputs.delivery import Outputs
from tests.encoders.tiny_networks import write_dinov2
from tests.photos.commands import CLASSES, FIT, PREDICT, correct, rows_of, type_over, write_table
from tests.photos.pictures import picture, save_pictures

pytestmark = pytest.mark.filterwarnings("ignore:Too few labels")

PILE = Path("pile", "day 1", "más")
TABLE = Outputs(table=Path("out.csv"), folders=Path("sorted"))


class Page:
    """A start of `anyway-jax label`, with photos and classes called by their names."""

    def __init__(self, network, *labelled):
        sources = list(map(Path, labelled))
        self.session, _ = open_session([Path("pile")], Path("m"), encoder=network, labelled=sources)

    @property
    def classes(self):
        return {one["name"]: one["id"] for one in self.session.state()["classes"]}

    def row(self, photo):
        return [path.stem for path in self.session.shown.photos.paths].index(photo)

    def do(self, kind, of=None, **fields):
        action = {"do": kind, **fields} | ({"class": self.classes[of]} if of else {})
        assert self.session.change([action]) == {}
        return self

    def label(self, photo, name):
        return self.do("label", rows=[self.row(photo)], name=name)


@pytest.fixture
def page(command, network):
    return lambda *labelled: Page(network, *labelled)


def label(path):
    path = Path(path) if "/" in str(path) else PILE / f"{path}.PNG"
    return read_labels(Path("m")).log.label_of(hashlib.sha256(path.read_bytes()).digest())


def counts():
    labels = list(read_labels(Path("m")).examples.answers().values())
    return {name: labels.count(name) for name in labels}


@pytest.mark.parametrize("again", ["label", "fit", "moved", "copied"])
def test_a_folder_counts_once(page, command, again):
    page("labelled").do("remove", "Dog").label("0-0", None).do("rename", "2", name="two")
    folder = {"moved": shutil.move, "copied": shutil.copytree}.get(again, lambda old, _: old)(
        "labelled", "elsewhere"
    )
    save_pictures(Path(folder, "2"), 0, [50])
    Path(folder, CLASSES[1], "1-0.png").rename(Path(folder, "2", "1-0.png"))
    page(folder) if again == "label" else command(f"fit {folder} --model=m")
    assert counts() == {"two": 8, CLASSES[1]: 6} and label(f"{folder}/2/0-0.png") is None
    assert "Dog" not in page().classes


@pytest.mark.parametrize("name", ["out.csv", "copy.csv"])
def test_a_table_that_is_read_again_leaves_newer_answers_alone(page, command, name):
    command(FIT)
    command(PREDICT)
    shutil.copy("out.csv", "copy.csv")
    correct("out.csv", {"3-20": "Dog", "3-21": "Dog"})
    command("fit out.csv --model=m")
    page().label("3-20", "cat").do("rename", "Dog", name="hound")
    correct("copy.csv", {"3-20": "Dog", "3-21": "Dog", "3-22": "dog"})
    Path("copy.csv").replace(name)
    text = command(f"fit {name} --model=m")[1]
    assert [label(f"3-2{n}") for n in range(3)] == ["cat", "hound", "hound"]
    assert "1 are new. For 1 of the others, your later answer stands" in text


@pytest.mark.parametrize("step", ["{}.0", None], ids=["as a decimal", "column deleted"])
def test_a_table_is_known_again_after_a_spreadsheet_has_changed_its_step(page, command, step):
    command(FIT)
    command(PREDICT)
    rows = [row | {"corrected": "fox"} for row in rows_of("out.csv")]
    write_table("out.csv", rows)
    command("fit out.csv --model=m")
    page().label("3-20", "cat")
    for row in rows:
        cell = row.pop("model_step")
        row |= {"model_step": step.format(cell)} if step else {}
    write_table("out.csv", rows)
    assert command("fit out.csv --model=m")[0] == 0 and label("3-20") == "cat"


@pytest.mark.parametrize(("count", "expected"), [(1, "fox"), (6, "cat")])
def test_a_copy_of_a_table_of_labels_counts_once_unless_it_is_short(page, command, count, expected):
    rows = "".join(f"{PILE}/3-{20 + number}.PNG,fox\n" for number in range(count))
    for name in ("first.csv", "second.csv"):
        Path(name).write_text(f"path,label\n{rows}", "utf-8")
    page("first.csv").label("3-20", "cat")
    assert page("second.csv") and label("3-20") == expected


def test_finish_refreshes_a_table_once_the_model_has_its_corrections(page, command):
    opened = page("labelled")
    for _ in range(3):  # Each new table may give the same correction anew.
        assert opened.session.finish(TABLE)[1]
        correct("out.csv", {"3-20": "new"})
        with pytest.raises(InputError, match="holds corrections"):
            opened.session.finish(TABLE)
        command("fit out.csv --model=m")
        assert label("3-20") == "new"
        opened.label("3-20", "Dog")
    assert command(PREDICT)[0] == 0 and not any(row["corrected"] for row in rows_of("out.csv"))


@pytest.mark.parametrize("column", ["my notes", "group"])
def test_a_table_with_notes_of_the_users_is_never_replaced(command, column):
    command(FIT)
    command(PREDICT)
    write_table(
        "out.csv", [r | {"corrected": "Dog", column: "blurred"} for r in rows_of("out.csv")]
    )
    assert command("fit out.csv --model=m")[0] == 0 and command(PREDICT)[0] == 2


def test_a_name_that_was_given_up_before_a_table_was_written_starts_a_class(page, command):
    opened = page("labelled")
    opened.do("merge", "Dog", into=opened.classes["2"])
    command(PREDICT)
    correct("out.csv", {"3-20": "Dog"})
    command("fit out.csv --model=m")
    assert counts() == {"2": 14, CLASSES[1]: 7, "Dog": 1}


def test_fit_drops_no_answer_unless_told_to_start_afresh(page, command):
    page("labelled").do("label", rows=list(range(18, 24)), name="fox").do("rate", rate=0.2)
    command(PREDICT)
    correct("out.csv", {"0-20": "Dog"})
    Path("labelled/2/0-0.png").unlink()
    text = command("fit labelled out.csv --model=m")[1]
    assert "no longer has, and that stay: 1" in text and "About 20%" in text
    assert counts() == {"2": 7, CLASSES[1]: 7, "Dog": 8, "fox": 6}
    assert "losing 5%" in command("fit labelled out.csv --model=m --afresh")[1]
    assert counts() == {"2": 6, CLASSES[1]: 7, "Dog": 8}


def test_another_encoder_keeps_the_answers_or_is_refused(page, command):
    page("labelled").label("3-20", "fox")
    before, line = counts(), "fit labelled --encoder=other --model=m"
    write_dinov2(Path("other"), width=32, patch=224, grid=1)
    Path("pile").rename("moved")
    status, text = command(line)
    assert status == 2 and "1 of those in m have moved" in text
    assert command(f"{line} --unlabelled=moved")[0] == 0 and counts() == before
    assert read_labels(Path("m")).examples.features.shape[1] == 32


def test_undo_survives_a_restart_and_spares_what_a_table_has_said_since(page, command):
    before = page("labelled").classes
    page().do("label", rows=[18, 19], name="fox").do("rate", rate=0.3).do("remove", "Dog")
    Path("c.csv").write_text(f"path,corrected\n{PILE}/3-21.PNG,fox\n{PILE}/2-20.PNG,Dog\n", "utf-8")
    command("fit c.csv --model=m")
    assert counts()["Dog"] == 1
    for _ in range(3):
        page("labelled").do("undo")
    assert counts() == {"2": 7, CLASSES[1]: 7, "Dog": 8, "fox": 1} and label("3-20") is None
    assert page().classes.items() > before.items() and page().session.state()["rate"] == 0.05
    assert page().session.change([{"do": "undo"}]) == {0: "There is nothing to undo."}


def test_undo_brings_a_photo_back_to_a_class_that_a_table_has_emptied(page, command):
    def tell(**labels):
        rows = "".join(f"{PILE}/3-{name[1:]}.PNG,{y}\n" for name, y in labels.items())
        Path("c.csv").write_text(f"path,corrected\n{rows}", "utf-8")
        command("fit labelled c.csv --encoder=NETWORK --model=m")

    tell(p20="fox", p21="fox")
    opened = page().label("3-20", "Dog")
    tell(p20="fox", p21="Dog")
    assert "fox" not in page().classes
    assert "fox" in opened.do("undo").classes and label("3-20") == "fox"


def edit_metadata(path, orientation):
    notes, exif = PngImagePlugin.PngInfo(), Image.Exif()
    notes.add_text("Rating", "5")
    exif[0x0112] = orientation
    with Image.open(path) as image:
        image.copy().save(path, "PNG", pnginfo=notes, exif=exif)


@pytest.mark.parametrize("orientation", [1, 6], ids=["rated", "turned"])
def test_a_change_of_metadata_alone_keeps_the_label(page, command, orientation):
    page("labelled").label("0-20", "Dog").label("0-21", "Dog").label("0-0", None)
    page().session.finish(TABLE)
    for path in (PILE / "0-20.PNG", Path("labelled/2/0-0.png")):
        edit_metadata(path, orientation)
    picture(0, 99).save(PILE / "0-21.PNG")
    command("predict pile --model=m --out=again.csv")
    assert [row["answered"] for row in rows_of("again.csv")[:2]] == ["true", "false"]
    page("labelled").session.finish(TABLE)
    assert [path.parent.name for path in Path("sorted").glob("*/0-20*")] == ["Dog"]
    assert counts() == {"2": 6, CLASSES[1]: 7, "Dog": 9}
    page().do("undo").do("undo").do("undo")
    assert counts() == dict.fromkeys(CLASSES, 7)


def test_two_files_of_one_photo_never_have_two_labels(page, command):
    command("fit labelled --encoder=NETWORK --model=m")
    command(PREDICT)
    edit_metadata(PILE / "3-20.PNG", 1)
    edit_metadata(shutil.copy(PILE / "3-21.PNG", PILE / "rated.PNG"), 1)
    opened = page()
    correct("out.csv", {"3-20": "table"})
    command("fit out.csv --model=m")
    opened.label("3-20", "page").label("3-21", "first").label("rated", "page")
    assert set(read_labels(Path("m")).log.labels().values()) == {*CLASSES, "page"}


def test_our_own_copies_are_never_read_as_labels(page, command):
    page("labelled").do("rate", rate=0.02).session.finish(Outputs(folders=Path("labelled")))
    assert list(page("labelled").classes) == CLASSES
    assert command("fit labelled --model=m --afresh")[0] == 0
    assert counts() == dict.fromkeys(CLASSES, 7)


def test_a_moved_model_is_not_made_again(command, network):
    Path("work").mkdir()
    session, _ = open_session([Path("pile")], Path("work/m"), encoder=network)
    for name in ("first", "second"):  # Before there is a file, and after.
        Path("work").rename("moved")
        with pytest.raises(InputError, match="has been moved or deleted"):
            session.change([{"do": "add", "name": name}])
        assert not Path("work").exists()
        Path("moved").rename("work")
        assert session.change([{"do": "add", "name": name}]) == {}


def test_a_class_outlasts_its_name_and_one_refusal_loses_no_other_action(page):
    opened = page("labelled")
    dog, two = opened.classes["Dog"], opened.classes["2"]
    actions = [
        {"do": "rename", "class": dog, "name": "hound"},
        {"do": "label", "class": dog, "name": "Dog", "rows": [12]},
        {"do": "rename", "class": two, "name": "hound"},
        {"do": "remove", "class": two},
        {"do": "remove", "class": two},
        {"do": "label", "class": two, "name": "2", "rows": [0]},
        {"do": "label", "class": "tab 1", "name": "fox", "rows": [18]},
        {"do": "label", "class": "tab 2", "name": "fox", "rows": [19], "id": "once"},
    ]
    assert list(opened.session.change(actions)) == [2, 4, 5]
    opened.label("3-21", "hound").session.change(actions[-1:])  # Its reply was lost.
    assert counts() == {"hound": 9, CLASSES[1]: 7, "fox": 1}
    assert "fox" in opened.label("3-20", None).classes and "fox" in page().classes


def as_format_2(**notes):
    """Writes the model as it was before it had a log."""
    arrays = safetensors.numpy.load_file("m")
    document = json.loads(arrays["document"].tobytes()) | {"notes": notes}
    del document["log"]
    arrays["document"] = np.frombuffer(json.dumps(document).encode(), np.uint8)
    metadata = {"kind": "anyway_jax photo model", "format": "2", "sha256": checksum(arrays)}
    safetensors.numpy.save_file(arrays, "m", metadata)


def test_an_older_model_keeps_what_its_page_had_overruled(page, command):
    command(FIT)
    command(PREDICT)
    write_table("out.csv", [dict(list(row.items())[:13]) for row in rows_of("out.csv")])
    correct("out.csv", {"3-20": "Dog", "3-21": "Dog"})
    opened = page().label("3-20", "fox").label("0-0", "fox").label("0-1", None)
    key = opened.session.pile.keys[0].hex()
    check = {"photos": [key], "verdicts": ["2"], "classes": CLASSES, "among": 9, "labels": 21}
    as_format_2(page={"classes": ["empty"], "regroupings": [["split", key]], "check": check})
    Path("labelled/2/0-2.png").rename("labelled/Dog/0-2.png")
    assert command("fit labelled out.csv --model=m")[0] == 0
    assert counts() == {"2": 4, CLASSES[1]: 7, "Dog": 9, "fox": 2}
    again = page("labelled")
    assert "empty" in again.classes and again.session.state()["check"]["rows"] == [0]


def test_an_older_model_names_a_class_that_its_page_may_have_removed(page, command):
    Path("labelled/Dog").rename("Dog")  # That page kept nothing of a removed class.
    page("labelled")
    as_format_2(page={})
    Path("Dog").rename("labelled/Dog")
    save_pictures(Path("labelled/2"), 0, [50])
    assert "the label Dog was not given to labelled/Dog/2-0" in command(FIT)[1]
    assert page("labelled") and counts() == {"2": 8, CLASSES[1]: 7}
    for old, new in (("labelled/Dog", "Dog"), ("Dog", "labelled/Dog")):
        Path(old).rename(new)
        command(FIT)
    assert counts()["Dog"] == 7


def test_an_older_model_keeps_its_answers_in_a_copy_of_its_folder(page, command):
    command(f"fit {Path('labelled').absolute()} --encoder=NETWORK --model=m")
    page().do("rename", "Dog", name="hound").label("0-0", None)
    as_format_2(page={})
    shutil.copytree("labelled", "copy")
    assert "the label 2 was not given to copy/2/0-0.png" in command("fit copy --model=m")[1]
    assert counts() == {"2": 6, CLASSES[1]: 7, "hound": 7}


def test_an_older_model_keeps_its_answers_from_another_working_folder(command, monkeypatch):
    shutil.copy("labelled/2/0-2.png", "copy.png")
    Path("c.csv").write_text("path,corrected\nlabelled/2/0-0.png,Dog\ncopy.png,Dog\n", "utf-8")
    command("fit labelled c.csv --encoder=NETWORK --model=m --forget=labelled/2/0-1.png")
    as_format_2()
    Path("labelled/2/0-3.png").rename("labelled/Dog/0-3.png")
    with monkeypatch.context() as patch:
        patch.chdir("pile")
        text = command("fit ../labelled --model=../m")[1]
    assert "the label 2 was not given to ../labelled/2/0-2.png. " in text
    assert counts() == {"2": 3, CLASSES[1]: 7, "Dog": 10}


def test_a_broken_file_neither_keeps_a_conflict_nor_revives_its_label(page, command):
    page("labelled").label("0-1", "Dog")
    broken = Path("labelled/2/0-1.png")
    content = broken.read_bytes()
    broken.write_bytes(b"broken")
    copy = Path(shutil.copy("labelled/2/0-0.png", "labelled/Dog"))
    assert command(FIT)[0] == 0 and label(copy) is None
    copy.unlink()
    assert "later answer" not in command(FIT)[1] and label("labelled/2/0-0.png") == "2"
    broken.write_bytes(content)
    assert command(FIT)[0] == 0 and label(broken) == "Dog"


def test_a_label_that_is_typed_over_and_back_is_the_original_again(page, command):
    command(FIT)
    command(PREDICT)
    for name in ("Dog", "2"):
        type_over("out.csv", {"0-20": name})
        assert command("fit out.csv --model=m")[0] == 0 and label("0-20") == name
    page().label("0-20", "fox")
    assert command("fit out.csv --model=m")[0] == 0 and label("0-20") == "fox"


def test_the_page_starts_again_from_a_table_that_its_finish_has_refreshed(page, command):
    page("labelled").session.finish(TABLE)
    correct("out.csv", {"3-20": "fox"})
    page("out.csv").session.finish(TABLE)
    assert "fox" in page("out.csv").classes


def test_a_mistyped_class_that_is_undone_leaves_the_count_of_answers(page):
    opened = page("labelled").do("label", "Dog", rows=[12], **{"in": "question"})
    before = opened.session.state()["recent"]
    opened.do("label", name="Dgo", rows=[13], **{"in": "question"})
    assert opened.session.state()["recent"]["answers"] == 0 < before["answers"]
    assert page().do("undo").session.state()["recent"] == before


def test_python_adds_to_the_same_log(page):
    page("labelled").label("3-20", "fox")
    FewShotClassifier.load("m").partial_fit(["labelled/2/0-0.png"], ["fox"]).save("m")
    page("labelled").do("undo")
    assert counts()["fox"] == 1 and label("labelled/2/0-0.png") == "fox"
