import io

import numpy as np
import pytest
from scipy.io import savemat

from anyway_jax import InputError
from anyway_jax.datasets.benchmarks.cars_and_cub import HELD_OUT
from tests.datasets.samples import (
    SPLITS,
    class_files,
    colour,
    encode,
    load,
    numbers,
    pack,
    png,
    write,
)

# In the order of their ids: train, val, train, test, and so on.
CARS = [
    name
    for index, (val, test) in enumerate(zip(HELD_OUT["val"], HELD_OUT["test"], strict=True))
    for name in (f"Make A{index}", val, f"Make B{index}", test)
]
BOX = {"bbox_x1": 3, "bbox_y1": 2, "bbox_x2": 8, "bbox_y2": 5}


def photo(number):
    """White, but for the pixels that the box covers when counted from 1 with both ends."""
    pixels = np.full((7, 12, 3), 255, np.uint8)
    pixels[1:5, 2:8] = colour(number)
    return encode(pixels)


def mat(rows=None, names=None):
    variables = {}
    if rows:
        columns = [(key, object) for key in rows[0]]
        variables["annotations"] = np.array([[tuple(row.values()) for row in rows]], columns)
    if names:
        variables["class_names"] = np.array([names], object)
    savemat(file := io.BytesIO(), variables)
    return file.getvalue()


@pytest.fixture(scope="module")
def original():
    rows = [BOX | {"class": np.uint8(n + 1), "fname": f"{n:05}.jpg"} for n in range(196)]
    return {f"cars_train/{n:05}.jpg": photo(n) for n in range(196)} | {
        "cars_test/00001.jpg": photo(999),
        "devkit/cars_train_annos.mat": mat(rows),
        "devkit/cars_meta.mat": mat(names=CARS),
    }


def test_the_original_layout_is_cropped_to_the_boxes_and_equals_class_folders(tmp_path, original):
    for archive, top in {"cars_train.tgz": "cars", "car_devkit.tgz": "devkit"}.items():
        pack(
            tmp_path / "original" / archive,
            {k: v for k, v in original.items() if k.startswith(top)},
        )
    write(tmp_path / "folders", class_files([name.replace("/", "-") for name in CARS], 1))
    for split, size in zip(SPLITS, (98, 49, 49), strict=True):
        found = load(tmp_path / "original", split, "cars")
        assert len(found.class_names) == size
        assert found.fingerprint == load(tmp_path / "folders", split, "cars").fingerprint
    assert numbers(found)["smart fortwo Convertible 2012"] == [195]


def test_the_combined_layout_uses_only_the_training_images(tmp_path):
    rows = [
        {"relative_im_path": f"car_ims/{n:06}.jpg", **BOX, "class": n % 196 + 1, "test": n // 196}
        for n in range(198)
    ]
    files = {f"car_ims/{n:06}.jpg": photo(n) for n in range(198)}
    write(tmp_path, files | {"cars_annos.mat": mat(rows, CARS)})
    assert numbers(load(tmp_path, "val", "cars"))["Acura RL Sedan 2012"] == [1]


def test_kaggles_copy_goes_by_the_devkit_and_not_by_the_annotations_beside_it(tmp_path, original):
    rows = [
        {"relative_im_path": f"car_ims/{n:06}.jpg", **BOX, "class": 1, "test": 0} for n in (1, 2)
    ]
    files = {
        name.replace("cars_train/", "cars_train/cars_train/"): original[name] for name in original
    }
    files["cars_annos.mat"] = mat(rows, CARS)
    found = numbers(load(pack(tmp_path / "archive.zip", files), "val", "cars"))
    assert found["Acura RL Sedan 2012"] == [1]
    del files["devkit/cars_train_annos.mat"]
    with pytest.raises(InputError, match=r"cars_train_annos\.mat from car_devkit\.tgz"):
        load(pack(tmp_path / "archive.zip", files), "val", "cars")


def test_class_folders_in_the_original_division_use_only_the_training_images(tmp_path):
    folders = [
        f"{part}/{name.replace('/', '')}" for part in ("train", "test") for name in HELD_OUT["val"]
    ]
    files = {f"{folder}/{n}.png": png(n) for n, folder in enumerate(folders)}
    found = numbers(load(write(tmp_path, files), "val", "cars"))
    assert sorted(found.values()) == [[n] for n in range(49)]
    with pytest.raises(InputError, match="0 train classes instead of 98"):
        load(tmp_path, "train", "cars")
    with pytest.raises(InputError, match="test split has no images of Acura TL Type-S 2008"):
        load(tmp_path, "test", "cars")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("devkit/cars_train_annos.mat", None, "lacks the annotations"),
        ("devkit/cars_meta.mat", None, "lacks cars_meta.mat"),
        ("cars_train/00001.jpg", None, "cars_train lacks 00001.jpg"),
        ("cars_train/00001.jpg", encode(np.zeros((2, 2), np.uint8)), "too small for its box"),
        ("devkit/cars_meta.mat", b"<html>", "cars_meta.mat .*is damaged"),
        ("devkit/cars_train_annos.mat", mat([BOX, BOX]), "lacks file names, classes or boxes"),
    ],
)
def test_a_faulty_copy_of_cars_is_refused(tmp_path, original, name, content, message):
    files = {key: value for key, value in (original | {name: content}).items() if value}
    with pytest.raises(InputError, match=message):
        load(pack(tmp_path / "cars.zip", files), "val", "cars")


def test_cub_keeps_the_central_two_thirds_of_the_short_side(tmp_path):
    pixels = np.zeros((126, 200, 3), np.uint8)
    pixels[21:105, 58:142] = np.random.default_rng(0).integers(0, 256, (84, 84, 3))
    files = class_files([f"CUB_200_2011/images/{n:03}.Bird" for n in range(1, 201)], 1)
    files |= {"CUB_200_2011/images/004.Bird/00.png": encode(pixels), "attributes.txt": b"1 beak"}
    pack(tmp_path / "CUB_200_2011.tgz", files)
    pack(tmp_path / "segmentations.tgz", {"segmentations/004.Bird/mask.png": png(0)})
    test = load(tmp_path, "test", "cub", image_size=None)
    assert test.class_names == tuple(f"{n:03}.Bird" for n in range(4, 201, 4))
    assert test.class_sizes.tolist() == [1] * 50
    assert np.array_equal(test.images[0], pixels[21:105, 58:142])


def test_cars_by_make_has_the_makes_with_three_models_in_a_split(tmp_path, original):
    write(tmp_path, original)
    found = load(tmp_path, "test", name="cars_by_make")
    assert found.superclass_names == ("Audi", "BMW", "Chevrolet", "Dodge", "Ford", "Hyundai")
    assert np.bincount(found.superclass_ids).tolist() == [4, 3, 5, 4, 3, 3]
    makes = [found.superclass_names[index] for index in found.superclass_ids]
    assert makes == [name.split()[0] for name in found.class_names]
    assert set(found.class_names) < set(HELD_OUT["test"])
