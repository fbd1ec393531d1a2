"""The page, folders and tables all give answers, and the latest one wins."""

import shutil
from pathlib import Path

import pytest
from PIL import Image, PngImagePlugin

from anyway_jax import FewShotClassifier
from tests.encoders.tiny_networks import write_dinov2
from tests.photos.commands import (
    CLASSES,
    FIT,
    PILE,
    PREDICT,
    album,
    correct,
    counts,
    label,
    rows_of,
    type_over,
    write_table,
)
from tests.photos.page import RefusedError
from tests.photos.pictures import picture, save_pictures

pytestmark = pytest.mark.filterwarnings("ignore:Too few labels")

RESULTS = {"table": "out.csv", "folders": "sorted"}


@pytest.mark.slow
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


@pytest.mark.slow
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
        assert opened.finish(**RESULTS)[1]
        correct("out.csv", {"3-20": "new"})
        with pytest.raises(RefusedError, match="holds corrections"):
            opened.finish(**RESULTS)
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


@pytest.mark.slow
def test_a_name_that_was_given_up_before_a_table_was_written_starts_a_class(page, command):
    opened = page("labelled")
    opened.do("merge", "Dog", into=opened.classes["2"])
    command(PREDICT)
    correct("out.csv", {"3-20": "Dog"})
    command("fit out.csv --model=m")
    assert counts() == {"2": 14, CLASSES[1]: 7, "Dog": 1}


@pytest.mark.slow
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


@pytest.mark.slow
def test_another_encoder_keeps_the_answers_or_is_refused(page, command):
    page("labelled").label("3-20", "fox")
    before, line = counts(), "fit labelled --encoder=other --model=m"
    write_dinov2(Path("other"), width=32, patch=224, grid=1)
    Path("pile").rename("moved")
    status, text = command(line)
    assert status == 2 and "1 of those in m have moved" in text
    assert command(f"{line} --unlabelled=moved")[0] == 0 and counts() == before
    assert album().photos.features.shape[1] == 32


@pytest.mark.slow
def test_undo_survives_a_restart_and_spares_what_a_table_has_said_since(page, command):
    before = page("labelled").classes
    page().do("label", rows=[18, 19], name="fox").do("rate", rate=0.3).do("remove", "Dog")
    Path("c.csv").write_text(f"path,corrected\n{PILE}/3-21.PNG,fox\n{PILE}/2-20.PNG,Dog\n", "utf-8")
    command("fit c.csv --model=m")
    assert counts()["Dog"] == 1
    for _ in range(3):
        page("labelled").do("undo")
    assert counts() == {"2": 7, CLASSES[1]: 7, "Dog": 8, "fox": 1} and label("3-20") is None
    assert page().classes.items() > before.items() and page().state()["rate"] == 0.05
    assert page().change({"do": "undo"}) == {0: "There is nothing to undo."}


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("orientation", [1, 6], ids=["rated", "turned"])
def test_a_change_of_metadata_alone_keeps_the_label(page, command, orientation):
    page("labelled").label("0-20", "Dog").label("0-21", "Dog").label("0-0", None)
    page().finish(**RESULTS)
    for path in (PILE / "0-20.PNG", Path("labelled/2/0-0.png")):
        edit_metadata(path, orientation)
    picture(0, 99).save(PILE / "0-21.PNG")
    command("predict pile --model=m --out=again.csv")
    assert [row["answered"] for row in rows_of("again.csv")[:2]] == ["true", "false"]
    page("labelled").finish(**RESULTS)
    assert [path.parent.name for path in Path("sorted").glob("*/0-20*")] == ["Dog"]
    assert counts() == {"2": 6, CLASSES[1]: 7, "Dog": 9}
    page().do("undo").do("undo").do("undo")
    assert counts() == dict.fromkeys(CLASSES, 7)


@pytest.mark.slow
def test_two_files_of_one_photo_never_have_two_labels(page, command):
    command("fit labelled --encoder=NETWORK --model=m")
    command(PREDICT)
    edit_metadata(PILE / "3-20.PNG", 1)
    edit_metadata(shutil.copy(PILE / "3-21.PNG", PILE / "rated.PNG"), 1)
    opened = page()
    correct("out.csv", {"3-20": "table"})
    command("fit out.csv --model=m")
    opened.label("3-20", "page").label("3-21", "first").label("rated", "page")
    assert set(album().log.labels().values()) == {*CLASSES, "page"}


@pytest.mark.slow
def test_our_own_copies_are_never_read_as_labels(page, command):
    page("labelled").do("rate", rate=0.02).finish(folders="labelled")
    assert list(page("labelled").classes) == CLASSES
    assert command("fit labelled --model=m --afresh")[0] == 0
    assert counts() == dict.fromkeys(CLASSES, 7)


def test_a_moved_model_is_not_made_again(serve):
    Path("work").mkdir()
    opened = serve("pile --model=work/m")
    for name in ("first", "second"):  # Before there is a file, and after.
        Path("work").rename("moved")
        with pytest.raises(RefusedError, match="has been moved or deleted"):
            opened.change({"do": "add", "name": name})
        assert not Path("work").exists()
        Path("moved").rename("work")
        assert opened.change({"do": "add", "name": name}) == {}


@pytest.mark.slow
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
    assert list(opened.change(*actions)) == [2, 4, 5]
    opened.label("3-21", "hound").change(*actions[-1:])  # Its reply was lost.
    assert counts() == {"hound": 9, CLASSES[1]: 7, "fox": 1}
    assert "fox" in opened.label("3-20", None).classes and "fox" in page().classes


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_label_that_is_typed_over_and_back_is_the_original_again(page, command):
    command(FIT)
    command(PREDICT)
    for name in ("Dog", "2"):
        type_over("out.csv", {"0-20": name})
        assert command("fit out.csv --model=m")[0] == 0 and label("0-20") == name
    page().label("0-20", "fox")
    assert command("fit out.csv --model=m")[0] == 0 and label("0-20") == "fox"


@pytest.mark.slow
def test_the_page_starts_again_from_a_table_that_its_finish_has_refreshed(page, command):
    page("labelled").finish(**RESULTS)
    correct("out.csv", {"3-20": "fox"})
    page("out.csv").finish(**RESULTS)
    assert "fox" in page("out.csv").classes


def test_a_mistyped_class_that_is_undone_leaves_the_count_of_answers(page):
    opened = page("labelled").do("label", "Dog", rows=[12], **{"in": "question"})
    before = opened.state()["recent"]
    opened.do("label", name="Dgo", rows=[13], **{"in": "question"})
    assert opened.state()["recent"]["answers"] == 0 < before["answers"]
    assert page().do("undo").state()["recent"] == before


def test_python_adds_to_the_same_log(page):
    page("labelled").label("3-20", "fox")
    FewShotClassifier.load("m").partial_fit(["labelled/2/0-0.png"], ["fox"]).save("m")
    page("labelled").do("undo")
    assert counts()["fox"] == 1 and label("labelled/2/0-0.png") == "fox"
