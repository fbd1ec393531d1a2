"""A label belongs to a photo's content, and no work of the user's is lost."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import safetensors.numpy

from anyway_jax import FewShotClassifier, InputError, cli
from tests.encoders.tiny_networks import write_dinov2
from tests.photos.commands import (
    FIT,
    PILE,
    PREDICT,
    as_format_1,
    correct,
    rows_of,
    type_over,
)
from tests.photos.pictures import blobs, picture

pytestmark = pytest.mark.filterwarnings("ignore:Too few labels")

WITHOUT_PILE = "fit labelled --encoder=NETWORK --model=m"


def labels_of(command, *photos):
    """What the model file says the user called these (kind, number) pictures, or None."""
    for index, photo in enumerate(photos):
        Path("asked").mkdir(exist_ok=True)
        picture(*photo).save(f"asked/{index}.png")
    assert command("predict asked --model=m --out=asked.csv")[0] == 0
    return [row["label"] if row["answered"] == "true" else None for row in rows_of("asked.csv")]


@pytest.mark.parametrize("old", [False, True], ids=["today", "format 1"])
def test_a_label_that_is_typed_over_is_a_correction_and_is_never_overwritten(command, old):
    command(FIT)
    command(PREDICT)
    if old:
        as_format_1("out.csv")
        shutil.copy("out.csv", "untouched.csv")
        assert command("predict pile --model=m --out=untouched.csv")[0] == 0
    type_over("out.csv", {"3-20": "new", "0-20": "Dog"})
    edited = Path("out.csv").read_bytes()
    status, text = command(PREDICT)
    assert status == 2 and "would be lost" in text and Path("out.csv").read_bytes() == edited
    assert "23 labelled" in command("fit out.csv --model=m")[1]
    assert labels_of(command, (3, 20), (0, 20), (0, 21)) == ["new", "Dog", None]


def test_an_old_table_from_another_model_gives_no_labels_but_its_corrected_cells(command):
    command(FIT)
    command(PREDICT)
    as_format_1("out.csv")
    correct("out.csv", {"3-20": "new", "3-21": "new"})
    command("fit out.csv --model=m")
    text = command("fit out.csv --model=m")[1]  # The model now calls all of kind 3 new.
    assert "23 labelled" in text and "If you typed those, put them under corrected" in text


def test_corrected_wins_over_a_label_that_was_typed_over_too(command):
    command(FIT)
    command(PREDICT)
    type_over("out.csv", {"3-20": "first thought"})
    correct("out.csv", {"3-20": "new"})
    command("fit out.csv --model=m")
    assert labels_of(command, (3, 20)) == ["new"]


@pytest.mark.parametrize(
    ("fit", "cached", "old", "home", "flags"),
    [
        (FIT, False, False, "../gone", ""),  # The model holds the photo.
        (FIT, False, True, "../gone", ""),
        (WITHOUT_PILE, True, False, "../gone", ""),
        (WITHOUT_PILE, False, False, "renamed", ""),
        (WITHOUT_PILE, False, False, "../far", " --images=../far"),
    ],
)
@pytest.mark.parametrize("reused", [False, True], ids=["moved", "name reused"])
def test_a_correction_follows_its_photo(command, fit, cached, old, home, flags, reused, tmp_path):
    command(fit)
    command(PREDICT)
    if old:
        as_format_1("out.csv")
    correct("out.csv", {"3-20": "new"})
    home, flags = (text.replace("../", f"../{tmp_path.name}-") for text in (home, flags))
    Path("pile").rename(home)
    if reused:
        PILE.mkdir(parents=True)
        picture(0, 99).save(PILE / "3-20.PNG")
    if not cached:
        shutil.rmtree("cache")
    assert command(f"fit out.csv --model=m{flags}")[0] == 0
    assert labels_of(command, (3, 20), (0, 99)) == ["new", None]


@pytest.mark.parametrize("old", [False, True], ids=["today", "format 1"])
def test_another_photo_of_that_name_never_gets_the_correction(command, old):
    command(WITHOUT_PILE)
    command(PREDICT)
    if old:
        as_format_1("out.csv")
    correct("out.csv", {"3-20": "new", "3-21": "new"})
    picture(0, 99).save(PILE / "3-20.PNG")
    shutil.rmtree("cache")
    assert "3-20.PNG: th" in command("fit out.csv --model=m")[1]
    assert labels_of(command, (3, 21), (0, 99)) == ["new", None]


def test_two_fits_at_once_keep_both_corrections(command, monkeypatch):
    command(FIT)
    for name, number in (("a", 20), ("b", 21)):
        Path(f"{name}.csv").write_text(f"path,corrected\n{PILE}/3-{number}.PNG,{name}\n", "utf-8")
    # The first to read the model goes on once the other has read it too, or has begun to wait.
    both, save, met = threading.Barrier(2), safetensors.numpy.save, []

    def meet(*_):
        if len(met) < 2:
            met.append(True)
            both.wait(60)

    monkeypatch.setattr("anyway_jax.storage.notice", meet)
    monkeypatch.setattr(safetensors.numpy, "save", lambda *args: meet() or save(*args))
    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as threads:
        patch.setattr(cli, "status_of", lambda work: work())  # It is for the main thread.
        list(threads.map(cli.main, (["fit", f"{name}.csv", "--model=m"] for name in "ab")))
    assert labels_of(command, (3, 20), (3, 21)) == ["a", "b"]


def test_saving_does_not_undo_a_change_made_since_loading(tmp_path):
    FewShotClassifier(None).fit(*blobs([0, 1], 2)).save(tmp_path / "m")
    first, second = (FewShotClassifier.load(tmp_path / "m") for _ in range(2))
    for kind in (2, 3):
        first.partial_fit(*blobs([kind], 2)).save(tmp_path / "m")
    with pytest.raises(InputError, match="has changed since it was loaded"):
        second.partial_fit(*blobs([4], 2)).save(tmp_path / "m")
    assert FewShotClassifier.load(tmp_path / "m").classes_.tolist() == [0, 1, 2, 3]


def test_a_later_table_shows_the_users_own_answer_and_may_be_replaced(command):
    command(FIT)
    command(PREDICT)
    correct("out.csv", {"0-20": "Dog"})
    command("fit out.csv --model=m --head=centroid")
    for _ in range(2):
        status, text = command("predict pile --model=m --out=later.csv --html=later.html")
    mine, other = rows_of("later.csv")[:2]
    columns = ("label", "confidence", "known", "second", "answered", "corrected")
    assert [mine[name] for name in columns] == ["Dog", "1.0000", "true", "2", "true", ""]
    assert (other["label"], other["answered"]) == ("2", "false")
    assert status == 0 and "1 have the label that you gave" in text
    assert Path("later.html").read_text("utf-8").count("your label") == 1


def test_labels_and_classes_are_taken_back(command):
    command(FIT)
    Path("labelled/2/0-1.png").unlink()
    text = command("fit --model=m --forget=labelled/2/0-0.png --forget=labelled/2/0-1.png")[1]
    assert "Labels taken back: 2." in text and "19 labelled and 26 unlabelled" in text
    assert "Did you mean Dog?" in command("fit --model=m --forget-class=Dogs")[1]
    assert "12 labelled" in command("fit --model=m --forget-class=dog")[1]
    assert labels_of(command, (0, 0), (0, 1), (0, 2), (2, 0)) == [None, None, "2", None]
    assert "Dog" not in FewShotClassifier.load("m").classes_


def test_a_near_miss_gets_a_question_and_mending_it_removes_the_class(command):
    command(FIT)
    command(PREDICT)
    shutil.copy("out.csv", "mended.csv")
    correct("out.csv", {"2-20": "Dgo"})
    correct("mended.csv", {"2-20": "Dog"})
    assert "Did you mean Dog?" in command("fit out.csv --model=m")[1]
    assert "Did you mean" not in command("fit mended.csv --model=m")[1]
    assert "Dgo" not in FewShotClassifier.load("m").classes_


@pytest.mark.parametrize(
    ("listed", "typed", "asked"),
    [
        (["robin", "robin", "robbin"], [], True),
        (["robin"], ["nuthatch", "nuthach"], True),
        (["site 1", "site 1"], ["site 2"], False),
        (["robin", "robin"], ["wren"], False),
    ],
)
def test_which_names_look_like_slips(command, listed, typed, asked):
    for column, kind, names in (("label", 0, listed), ("corrected", 1, typed)):
        rows = (f"{PILE}/{kind}-{20 + number}.PNG,{name}" for number, name in enumerate(names))
        Path(f"{column}.csv").write_text("\n".join([f"path,{column}", *rows]), "utf-8")
    status, text = command(
        f"fit label.csv {'corrected.csv' * bool(typed)} --encoder=NETWORK --model=m"
    )
    assert status == 0 and text.count("Did you mean") == asked


def test_fitting_afresh_keeps_the_encoder_or_names_the_change(command, network):
    command(FIT + " --reject-rate=0.2")
    status, text = command("fit labelled --model=m --afresh")
    assert status == 0 and f"Kept the encoder of m, {network}" in text
    assert FewShotClassifier.load("m").encoder == network
    write_dinov2(Path("other"), width=32, patch=224, grid=1)
    assert f"changes from {network} to" in command("fit labelled --encoder=other --model=m")[1]


def test_only_starting_afresh_replaces_a_damaged_model(command):
    command(FIT)
    command(PREDICT)
    correct("out.csv", {"3-20": "new"})
    Path("m").write_bytes(Path("m").read_bytes()[:-1] + b"!")
    damaged = Path("m").read_bytes()
    for line in ("fit out.csv --model=m", FIT):
        status, text = command(line)
        assert status == 2 and "checksum" in text and "--afresh" in text
    assert Path("m").read_bytes() == damaged and command(f"{FIT} --afresh")[0] == 0
