import io
import pickle
import re

import numpy as np
import pytest

from anyway_jax import InputError
from anyway_jax.datasets.benchmarks.imagenet_classes import mini_classes, tiered_categories
from tests.datasets.samples import flat, load, numbers, pack, parents, png, write

VAL, TEST = mini_classes("val"), mini_classes("test")
EXPECTED = {wnid: [2 * index, 2 * index + 1] for index, wnid in enumerate(VAL)}
ROWS = [(f"{wnid}{n:08}.jpg", wnid, n) for wnid in VAL for n in EXPECTED[wnid]]
IMAGES = {f"images/{file}": png(n) for file, _, n in ROWS}
LIST = "filename,label\n" + "".join(f"{file},{wnid}\n" for file, wnid, _ in ROWS)
UNLISTED = {f"images/{VAL[0]}99999999.jpg": png(999)}
REN = {"image_data": flat(range(32)), "class_dict": EXPECTED}
OTHER = {"image_data": flat(range(20)), "class_dict": {c: [i] for i, c in enumerate(TEST)}}
GIDARIS = {
    "data": flat(range(32)),
    "labels": [64 + n // 2 for n in range(32)],
    "catname2label": {wnid: 64 + index for index, wnid in enumerate(VAL)},
}
FORMS = {
    "split folders": {f"val/{wnid}/{file}": png(n) for file, wnid, n in ROWS},
    "misplaced folders": {f"train/{wnid}/{n:02}.JPEG": png(n) for _, wnid, n in ROWS},
    "side by side": IMAGES,
    "lists": IMAGES | UNLISTED | {"val.csv": LIST.encode()},
    "lists beside renamed copies": {f"{wnid}/{n:02}.jpg": png(n) for _, wnid, n in ROWS}
    | {"val.csv": LIST.encode()},
    "Ren": {"mini-imagenet-cache-val.pkl": pickle.dumps(REN, 2)},
    "Ren, swapped": {
        "mini-imagenet-cache-val.pkl": pickle.dumps(OTHER),
        "mini-imagenet-cache-test.pkl": pickle.dumps(REN),
    },
    "Gidaris": {
        "miniImageNet_category_split_val.pickle": pickle.dumps(GIDARIS),
        "miniImageNet_category_split_train_phase_val.pickle": b"not part of the benchmark",
    },
}


def mini(directory):
    return load(directory, "val", "mini_imagenet")


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_mini_imagenet_gives_the_same_split(tmp_path, form, capsys):
    assert numbers(mini(write(tmp_path / "loose", FORMS[form]))) == EXPECTED
    assert numbers(mini(pack(tmp_path / "mini.tgz", FORMS[form]))) == EXPECTED
    assert "32 images where the published one gives 9600" in capsys.readouterr().err


def test_a_split_by_image_divides_the_training_classes_of_mini_imagenet(tmp_path):
    classes = {c: list(range(10 * i, 10 * i + 10)) for i, c in enumerate(mini_classes("train"))}
    train = {"image_data": flat(range(640)), "class_dict": classes}
    write(tmp_path, FORMS["Ren"] | {"mini-imagenet-cache-train.pkl": pickle.dumps(train)})
    splits = [
        numbers(load(tmp_path, split, "mini_imagenet", split_by="image"))
        for split in ("train", "val", "test")
    ]
    assert [{len(rows) for rows in split.values()} for split in splits] == [{8}, {1}, {1}]
    assert {c: sorted(n for split in splits for n in split[c]) for c in splits[2]} == classes


def test_another_splits_archive_is_not_opened(tmp_path):
    pack(tmp_path / "val.tar.gz", FORMS["split folders"])
    assert numbers(mini(write(tmp_path, {"train.tar.gz": b"still copying"}))) == EXPECTED


@pytest.mark.parametrize(
    "saved",
    [
        LIST.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        LIST.replace(",", "\t").encode("utf-16"),
        LIST.partition("\n")[2].encode("utf-8-sig"),
        ("Liste für mini-ImageNet\n\n,\n" + LIST.upper()).encode("cp1252"),
        "\r".join(f'"{wnid}", "images\\{file}"' for file, wnid, _ in reversed(ROWS)).encode(),
        LIST.replace(".jpg", "").encode(),
    ],
)
def test_lists_are_read_as_spreadsheets_save_them(tmp_path, saved):
    assert numbers(mini(write(tmp_path, IMAGES | UNLISTED | {"val.csv": saved}))) == EXPECTED


@pytest.mark.parametrize(
    ("form", "more", "unused"),
    [
        ("lists", {}, None),
        ("lists", {"train.csv": LIST.encode()}, "train.csv"),
        ("lists beside renamed copies", {}, "val.csv"),
        ("Ren", {"base.json": b"{}", "novel.json": b"{}"}, "base.json, novel.json"),
    ],
)
def test_lists_that_do_not_decide_the_split_get_a_notice(tmp_path, capsys, form, more, unused):
    assert numbers(mini(write(tmp_path, FORMS[form] | more))) == EXPECTED
    notices = re.findall("Not using (.*): mini_imagenet keeps", capsys.readouterr().err)
    assert notices == ([unused] if unused else [])


def test_the_list_decides_an_images_class(tmp_path):
    moved = LIST.replace(f"{ROWS[0][0]},{VAL[0]}", f"{ROWS[0][0]},{VAL[1]}")
    assert numbers(mini(write(tmp_path, IMAGES | {"val.csv": moved.encode()})))[VAL[1]] == [0, 2, 3]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (dict(list(IMAGES.items())[2:]), f"val split has no images of {VAL[0]}"),
        (IMAGES | {"val.csv": f"{LIST}lost.jpg,{VAL[0]}".encode()}, r"lacks \(lost\)"),
        (IMAGES | {"val.csv": b"filename,label"}, "lists no images"),
        (IMAGES | {"val.csv": f"{LIST}a.jpg,".encode()}, r"Line 34 of .*val\.csv should"),
        (IMAGES | {"val.csv": f"{LIST},{VAL[0]}".encode()}, r"Line 34 of .*val\.csv should"),
        (IMAGES | {"val.csv": f"{LIST}{ROWS[0][0]},{VAL[1]}".encode()}, "a second class"),
        ({"mini-imagenet-cache-val.pkl": pickle.dumps(OTHER)}, "val split has no images"),
        ({"mini-imagenet-cache-val.pkl": pickle.dumps([1])}, "does not hold the images"),
        (
            {"mini-imagenet-cache-val.pkl": pickle.dumps(REN | {"image_data": flat([0])})},
            "more images",
        ),
        (
            {
                "mini-imagenet-cache-val.pkl": pickle.dumps(
                    REN | {"image_data": flat(range(32)) / 255}
                )
            },
            "float64",
        ),
    ],
)
def test_a_faulty_copy_of_mini_imagenet_is_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        mini(write(tmp_path, files))


def tiered(directory):
    return load(directory, "val", "tiered_imagenet")


def test_tiered_class_folders_get_their_categories(tmp_path):
    categories = tiered_categories("val")
    files = {f"train/{wnid}/{wnid}_1.JPEG": png(n) for n, wnid in enumerate(categories)}
    files["val.csv"] = "".join(f"{c},{parent}\n" for c, parent in categories.items()).encode()
    val = tiered(write(tmp_path, files | {"train/n01440764/n01440764_1.JPEG": png(500)}))
    assert numbers(val) == {wnid: [n] for n, wnid in enumerate(categories)}
    assert parents(val)["n02099601"] == "n02098550"
    assert len(val.superclass_names) == 6


LABELS = {
    "label_specific": np.arange(194, dtype=np.int32) % 97,
    "label_general": np.arange(194, dtype=np.int32) % 97 // 50,
    "label_specific_str": [b"crane", b"crane", *(f"kind {n}" for n in range(2, 97))],
    "label_general_str": {0: b"animal", np.int32(1): "machine"},
}
PNGS = [np.frombuffer(png(n), np.uint8)[:, None] for n in range(194)]


def npz(count=194):
    np.savez_compressed(file := io.BytesIO(), images=flat(range(count))[..., ::-1])
    return file.getvalue()


@pytest.mark.parametrize(
    "images", [{"val_images_png.pkl": pickle.dumps(PNGS, 2)}, {"val_images.npz": npz()}]
)
def test_tiered_arrays_come_back_in_rgb_with_their_categories(tmp_path, images):
    files = images | {"val_labels.pkl": pickle.dumps(LABELS, 2)}
    val = tiered(pack(tmp_path / "tiered-imagenet.tar", files))
    assert list(numbers(val).values()) == [[n, n + 97] for n in range(97)]
    assert val.class_names[:3] == ("crane (0)", "crane (1)", "kind 2")
    assert [parents(val)[name] for name in ("kind 49", "kind 50")] == ["animal", "machine"]


@pytest.mark.parametrize("names", [["animal"], {0: "animal"}])
def test_learn2learns_file_names_and_a_category_without_a_name(tmp_path, names):
    files = {"labels": LABELS | {"label_general_str": names}, "images_png": PNGS}
    write(tmp_path, {f"tiered-imagenet-val_{k}.pkl": pickle.dumps(v, 2) for k, v in files.items()})
    assert tiered(tmp_path).superclass_names == ("animal", "category 1")


def test_tiered_labels_may_be_numbers_alone(tmp_path):
    labels = pickle.dumps({"labels": LABELS["label_specific"].tolist()})
    val = tiered(write(tmp_path, {"val_images.npz": npz(), "val_labels.pkl": labels}))
    assert numbers(val)["96"] == [96, 193]
    assert val.superclass_ids is None


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "neither val_images.npz nor val_images_png.pkl"),
        ({"val_images.npz": npz(193)}, "193 images for 194 labels"),
        ({"val_images.npz": npz()[:-30]}, r"val_images\.npz does not hold"),
        ({"val_images_png.pkl": pickle.dumps(PNGS[1:])}, "193 images for 194 labels"),
        ({"val_labels.pkl": pickle.dumps({"labels": [0, 1]})}, "2 classes instead of 97"),
    ],
)
def test_a_faulty_copy_of_tiered_imagenet_is_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        tiered(write(tmp_path, {"val_labels.pkl": pickle.dumps(LABELS)} | files))
