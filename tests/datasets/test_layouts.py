"""Training and `fit` read one tree alike."""

import json
import os
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anyway_jax import InputError
from anyway_jax.datasets.names import natural_order
from anyway_jax.photos.answers.folders import find_images, find_labelled
from anyway_jax.photos.table import read_label_table, write_rows
from tests.datasets.samples import SPLITS, class_files, load, numbers, pack, png, write


def fitted(root, **options):
    """Each class that `fit` would learn with its count of images, and all that it would say."""
    found, labels = find_labelled(root, **options)
    said = [*found.notes, *(f"{path}: {reason}" for path, reason in found.skipped.items())]
    return {label: labels.count(label) for label in labels}, "\n".join(said)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set", "test_set"),
        ("Training Images", "Testing Images"),
        ("trainset", "testData"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("archive/set/train/train", "archive/set/test/test"),
        ("train2019", "test2019"),
        ("train/train", "test1/test1"),
        ("base", "novel"),
        ("images_background", "images_evaluation"),
        ("my train", "final-test"),
    ],
)
def test_split_folders_are_known_by_the_names_of_the_field(tmp_path, train, test):
    write(tmp_path, class_files([f"{part}/{kind}" for part in (train, test) for kind in "ab"]))
    with pytest.raises(InputError, match="train and test share the classes a, b"):
        load(tmp_path)
    assert numbers(load(tmp_path, "test", split_by="image")) == {"a": [4, 5], "b": [6, 7]}
    classes, said = fitted(tmp_path)
    assert classes == {"a": 2, "b": 2}
    assert f"{{{train},{test}}}/<class>/<image>" in said and "Only the train split" in said


def test_eval_beside_test_is_val(tmp_path):
    write(tmp_path, class_files(["train/a", "eval/b", "test/c", "train_old/d"]))
    assert [load(tmp_path, split).class_names for split in SPLITS] == [("a",), ("b",), ("c",)]


@pytest.mark.parametrize(
    "names", [["steam train", "test tube"], ["background", "train", "bus"], ["base", "novel", "x"]]
)
def test_classes_may_sound_like_splits(tmp_path, names):
    write(tmp_path, class_files(names, 3))
    assert set(load(tmp_path, split_by="image").class_names) == set(names)
    assert fitted(tmp_path)[0] == dict.fromkeys(names, 3)


@pytest.mark.parametrize("heap", ["val/images", "val", "val/unknown", "val/val"])
def test_an_unsorted_split_is_named_and_is_no_class(tmp_path, capsys, heap):
    inner = "/images" if heap == "val/images" else ""
    write(tmp_path, class_files([f"train/a{inner}", f"train/b{inner}", heap], 3))
    assert load(tmp_path, "val", split_by="image").class_names == ("a", "b")
    classes, said = fitted(tmp_path)
    assert classes == {"a": 3, "b": 3}
    assert all(f"{tmp_path / 'val'} is unsorted" in t for t in (said, capsys.readouterr().err))


@pytest.mark.parametrize("folders", [["train", "test"], ["images"], ["train/images", "val/images"]])
def test_images_without_any_labels_are_refused(tmp_path, folders):
    write(tmp_path, class_files(folders))
    for read in (load, fitted):
        with pytest.raises(InputError, match="no class folders"):
            read(tmp_path)


def test_two_levels_are_explained(tmp_path, capsys):
    load(write(tmp_path, class_files(["day/ant", "day/bee", "night/ant", "night/bee"])))
    said = capsys.readouterr().err
    assert "<super-class>/<class>/<image>" in said
    assert fitted(tmp_path) == (
        {"day": 4, "night": 4},
        f"Read {tmp_path} as <class>/<folder>/<image>. The upper folder is the class.",
    )


CLASSES = {"train": ["ant", "bee"], "val": ["cat"], "test": ["dog"]}
KINDS = ["ant", "bee", "cat", "dog"]
FLAT = {f"images/{kind}{n}.png": png(2 * k + n) for k, kind in enumerate(KINDS) for n in (0, 1)}
SORTED = class_files([f"images/{kind}" for kind in KINDS])


def csv_of(kinds, row="{kind}{n}.png,{kind}", header="filename,label"):
    rows = [row.format(kind=kind, n=n) for kind in kinds for n in (1, 0)]
    return "\n".join([header, *rows]).encode()


def easyfsl(kinds):
    roots = [f"./data/set/images/{kind}" for kind in kinds]
    return json.dumps({"class_names": kinds, "class_roots": roots}).encode()


def closer_look(kinds):
    """Its scripts write every class's name, and the paths of the machine that they ran on."""
    names = [f"/home/someone/filelists/set/images/{k}/0{n}.png" for k in kinds for n in (1, 0)]
    labels = [KINDS.index(kind) for kind in kinds for _ in (1, 0)]
    return json.dumps({"label_names": KINDS, "image_names": names, "image_labels": labels}).encode()


def hugging_face(split, kinds):
    rows = [{"file_name": f"{kind}{n}.png", "label": kind} for kind in kinds for n in (0, 1)]
    images = {f"{split}/{row['file_name']}": FLAT[f"images/{row['file_name']}"] for row in rows}
    return images | {f"{split}/metadata.jsonl": "\n".join(map(json.dumps, rows)).encode()}


LISTS = FLAT | {f"{split}.csv": csv_of(kinds) for split, kinds in CLASSES.items()}
ONE_TABLE = b"\n".join(
    csv_of(kinds, f"{{kind}}{{n}},{split},{{kind}}", "id,set,breed")
    for split, kinds in CLASSES.items()
)
FORMS = {
    "CSV": LISTS,
    "a column for the split": FLAT | {"labels.csv": ONE_TABLE, "sample_submission.csv": ONE_TABLE},
    "EasyFSL": SORTED | {f"{split}.json": easyfsl(kinds) for split, kinds in CLASSES.items()},
    "CloserLookFewShot": SORTED
    | {
        f"{name}.json": closer_look(kinds)
        for name, kinds in zip(("base", "val", "novel"), CLASSES.values(), strict=True)
    },
    "class names": SORTED | {f"splits/{s}.txt": "\n".join(k).encode() for s, k in CLASSES.items()},
    "Hugging Face": {
        name: content for part in CLASSES.items() for name, content in hugging_face(*part).items()
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_split_lists_are_read(tmp_path, form, capsys):
    expected = [{"ant": [0, 1], "bee": [2, 3]}, {"cat": [4, 5]}, {"dog": [6, 7]}]
    for source in (write(tmp_path / "set", FORMS[form]), pack(tmp_path / "set.zip", FORMS[form])):
        assert [numbers(load(source, split)) for split in SPLITS] == expected
    assert [line.split()[2] for line in capsys.readouterr().err.splitlines()] == ["by"] * 6


def test_fit_reads_lists_where_there_are_no_class_folders(tmp_path):
    classes, said = fitted(write(tmp_path / "flat", LISTS))
    assert classes == {"ant": 2, "bee": 2} and "not an image" not in said
    classes, said = fitted(write(tmp_path / "sorted", FORMS["EasyFSL"]))
    assert classes == dict.fromkeys(KINDS, 2) and "Not using test.json, train.json" in said


def test_fit_takes_a_list_of_class_folders(tmp_path):
    table = read_label_table(write(tmp_path, FORMS["EasyFSL"]) / "val.json")
    assert table.labelled == [(tmp_path / f"images/cat/0{n}.png", "cat") for n in (0, 1)]
    assert f"The images are in {tmp_path / 'images' / 'cat'}." in table.notes[0]


def test_a_table_wins_over_heaps_of_images_and_is_named_beside_classes(tmp_path):
    heaps = {name.replace("images", f"images_part_{name[-5]}"): FLAT[name] for name in FLAT}
    classes, _ = fitted(write(tmp_path / "heaps", heaps | {"metadata.csv": csv_of(KINDS)}))
    assert classes == dict.fromkeys(KINDS, 2)
    classes, said = fitted(write(tmp_path / "sorted", class_files("ab") | {"l.csv": csv_of("c")}))
    assert classes == {"a": 2, "b": 2} and "Not using l.csv" in said


def test_one_table_can_be_given_in_place_of_the_folder(tmp_path):
    write(tmp_path, LISTS | {"all.csv": csv_of(KINDS)})
    assert load(tmp_path).class_names == ("ant", "bee")
    names = [name for split in SPLITS for name in load(tmp_path / "all.csv", split).class_names]
    assert sorted(names) == KINDS


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have Unicode names only")
def test_names_in_latin_1_are_read_and_found_again_from_a_table(tmp_path):
    name = os.fsdecode("café".encode("latin-1"))
    root = write(tmp_path / "set", class_files([f"test/{name}"]))
    assert numbers(load(root, "test")) == {name: [0, 1]}
    found, labels = find_labelled(root)
    assert labels == ["café", "café"]
    write_rows(tmp_path / "t.csv", [("path", "corrected"), (str(found.images[0]), "猫")])
    assert read_label_table(tmp_path / "t.csv").labelled == [(found.images[0], "猫")]
    as_released = f"path,corrected\n{found.images[0]},猫".encode("utf-8-sig", "surrogateescape")
    (tmp_path / "t.csv").write_bytes(as_released)
    assert read_label_table(tmp_path / "t.csv").labelled == [(found.images[0], "猫")]


def test_a_competitions_test_list_is_left_out(tmp_path, capsys):
    write(tmp_path, FLAT | {"train.csv": csv_of(KINDS[:3]), "test.csv": b"id\ndog0\ndog1"})
    assert sorted(load(tmp_path, split).class_names[0] for split in SPLITS) == KINDS[:3]
    assert "test.csv is left out" in capsys.readouterr().err


def test_lists_that_divide_the_images_of_class_folders_wait_for_a_split_by_image(tmp_path, capsys):
    rows = {s: "\n".join(f"{k}/0{n}.png {k}" for k in KINDS) for n, s in enumerate(SPLITS[::2])}
    write(tmp_path, SORTED | {f"{split}.txt": text.encode() for split, text in rows.items()})
    assert load(tmp_path, "test").class_sizes.tolist() == [2]
    assert "Not using test.txt, train.txt: train and test share" in capsys.readouterr().err
    assert numbers(load(tmp_path, "test", split_by="image"))["bee"] == [3]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"val.csv": csv_of(["cat", "eel"])}, r"images that it lacks: eel0\.png, eel1\.png"),
        ({"val.csv": csv_of(["cat", "ant"])}, r"Line 4 of .*val\.csv .* already ant in train"),
        ({"val.csv": csv_of(["cat"], "{kind}{n}.png,ant")}, "share the classes ant"),
        ({"val.csv": b"file,a,b\ncat0.png,x,y"}, r"val\.csv .* file, a, b"),
        ({f"other/{split}.csv": LISTS[f"{split}.csv"] for split in SPLITS}, "several tables"),
    ],
)
def test_faulty_lists_are_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        load(write(tmp_path, LISTS | files))


def test_a_tree_that_is_too_deep_is_refused(tmp_path):
    os.makedirs(tmp_path.joinpath(*["d"] * 101))  # noqa: PTH103
    for read in (load, fitted, lambda root: find_images([root])):
        with pytest.raises(InputError, match="more than 100 levels deep"):
            read(tmp_path)


@pytest.mark.slow
@given(st.lists(st.text("aAzé²٣猫 -.0129", max_size=5)))
def test_classes_keep_the_order_that_fingerprints_were_made_in(names):
    def by_hand(name):
        pieces = re.findall(r"([^0-9]*)([0-9]*)", name)
        return [(text, int(number or -1)) for text, number in pieces], name

    assert sorted(names, key=natural_order) == sorted(names, key=by_hand)


@pytest.mark.parametrize("heap", ["Photos from {}", "{} 年の写真", "All photos"])
@pytest.mark.parametrize("albums", [["Pets", "Boats"], ["Alps 2017", "Alps 2018", "Pets"]])
def test_a_folder_that_repeats_the_albums_is_no_class(tmp_path, heap, albums):
    files = {f"{heap.format(2019)}/loose.png": png(99)}
    for number in range(4 * len(albums)):
        for folder in (albums[number // 4], heap.format(2017 + number % 2)):
            files[f"{folder}/{number}.png"] = png(number)
    write(tmp_path / "Takeout" / "Google Photos", files)
    classes, said = fitted(tmp_path)
    assert classes == dict.fromkeys(albums, 4)
    assert "These are no classes" in said and "loose.png: it is in no class" in said


def test_dated_classes_and_a_stray_copy_are_no_export(tmp_path):
    files = {f"Audi {2010 + number % 3}/{number}.png": png(number) for number in range(9)}
    write(tmp_path, files | {"Fiat/copy.png": png(0)})
    assert fitted(tmp_path)[0] == {"Audi 2010": 3, "Audi 2011": 3, "Audi 2012": 3, "Fiat": 1}


@pytest.mark.parametrize(("home", "classes"), [("cars", {"Show 2019"}), ("Takeout", set())])
def test_a_dated_folder_that_repeats_one_class_is_a_class_outside_an_export(
    tmp_path, home, classes
):
    files = {f"Show 2019/{number}.png": png(number) for number in range(9)}
    files |= {f"van/{number}.png": png(number) for number in range(6, 10)}
    write(tmp_path / home, files | {"Fiat/1.png": png(20)})
    assert fitted(tmp_path / home)[0].keys() == {"van", "Fiat"} | classes


def meta_album(root, parent):
    rows = [f"{n}.png,c{n // 2},{parent(n // 2)}" for n in range(40)]
    table = "\n".join(["FILE_NAME,CATEGORY,SUPER_CATEGORY", *rows]).encode()
    return load(write(root, {f"images/{n}.png": png(n) for n in range(40)} | {"labels.csv": table}))


def test_a_column_of_superclasses_leaves_the_fingerprint_as_it_was(tmp_path):
    plain, two, three = (
        meta_album(tmp_path, parent)
        for parent in (lambda _: "NAN", lambda n: f"s{n % 2}", lambda n: f"s{n % 3}")
    )
    parents = [two.superclass_names[number] for number in two.superclass_ids]
    assert parents == [f"s{int(name[1:]) % 2}" for name in two.class_names]
    assert plain.superclass_ids is None and plain.fingerprint == two.fingerprint
    assert two.grouping != three.grouping


def test_superclasses_that_some_classes_lack_are_not_used(tmp_path, capsys):
    assert meta_album(tmp_path, lambda n: "s" * (n != 7)).superclass_ids is None
    assert "have none or several: c7" in capsys.readouterr().err
