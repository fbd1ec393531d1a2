"""Crops from boxes, and tiles."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from anyway_jax import FewShotClassifier, InputError
from tests.photos.commands import album, correct, rows_of
from tests.photos.pictures import picture

MEGADETECTOR = {
    "detection_categories": {"1": "animal"},
    "images": [
        {"file": "b.jpg", "failure": "Failure image access"},
        {"file": "c.jpg", "detections": [{"category": "1", "conf": 0.05, "bbox": [0, 0, 1, 1]}]},
        {
            "file": "site\\a.jpg",
            "detections": [
                {"category": "1", "conf": 0.9, "bbox": [0.1, 0.2, 0.2, 0.4]},
                {"category": "1", "conf": 0.3, "bbox": [0, 0, 0.9, 0.9]},
            ],
        },
    ],
}
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (100, 200, 3), np.uint8))
WITH_BOXES = "predict trap --model=m --out=out.csv --boxes=trap/boxes"
COCO = {
    "images": [{"id": 7, "file_name": "site/a.jpg"}],
    "annotations": [{"image_id": 7, "bbox": box} for box in ([20, 20, 40, 40], [0, 0, 5, 5])],
}


@pytest.fixture
def boxes_in(command, any_model):
    """Sorts the folder `trap` with this file of boxes, and gives the boxes that the table has."""
    Path("trap").mkdir()

    def run(content, photos=("a.jpg",)):
        for path in (Path("trap", name) for name in photos):
            path.parent.mkdir(exist_ok=True)
            NOISE.save(path, "PNG")
        text = content if isinstance(content, str) else json.dumps(content)
        Path("trap/boxes").write_text(text, "utf-8")
        status, printed = command(WITH_BOXES)
        if status:
            raise InputError(printed)
        cells = {row["path"].removeprefix("trap/"): row["crop_box"] for row in rows_of("out.csv")}
        return {name: tuple(map(float, box.split())) for name, box in cells.items() if box}

    return run


def shows_only(corners, network):
    """Fits a model to that part of the photo. Returns a check that the last sorting saw just it."""
    FewShotClassifier(network, reject_rate=0).fit([NOISE.crop(corners)], ["a"]).save("m")
    return lambda: [row["familiarity"] for row in rows_of("out.csv")] == ["1.0000"]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(MEGADETECTOR),
        "\ufeff" + json.dumps(COCO),
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,200,100,fox,20,20,60,60\n",
        "path;X;Y;Width;Height\r\nsite/a.jpg;0,1;0,2;0,2;0,4\r\nb.jpg;;;;\r\n",
    ],
)
def test_each_form_gives_the_same_square(text, boxes_in, network):
    seen = shows_only((17, 17, 63, 63), network)
    assert list(boxes_in(text, ["site/a.jpg"])) == ["site/a.jpg"] and seen()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,label\na.jpg,fox\n", "holds no box"),
        ("path,x,y,w,h\na.jpg,1,2,three,4\n", "Line 2 .* not four numbers"),
        ("path,xmin,ymin,xmax,ymax\na.jpg,9,9,5,5\n", "no width"),
        ('path,x,y,w,h\na.jpg,"1,200",2,30,40\n', "1,200, which may be a decimal"),
        ("path;xmin;ymin;xmax;ymax\na.jpg;1.205;300;1.851;900\n", "no width"),
        ("path;x;y;w;h\na.jpg;0;0;1.000;1.000\nb.jpg;5;5;90;90\n", "1.000, which may be"),
        ('{"images": [{"file": "a.jpg", "detections": [{"bbox": [0, 0, 90, 90]}]}]}', "not fit"),
        ('{"images": [], "annotations": [{"image_id": 1}]}', "have no bbox"),
        ("path,x,y,w,h\nelsewhere.jpg,1,2,3,4\n", "No photo that"),
        ('{"images": [{"detections": [{}]}]}', "neither in MegaDetector's form"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(text, cause, boxes_in):
    with pytest.raises(InputError, match=cause):
        boxes_in(text)


def test_a_square_stays_inside_the_photo(boxes_in, network):
    seen = shows_only((85, 0, 200, 100), network)
    assert boxes_in("path,x,y,w,h\na.jpg,190,0,10,100\n") and seen()
    assert boxes_in("path,x,y,w,h\na.jpg,130,0,10,100\n") and not seen()
    with pytest.raises(InputError, match=r"lies outside trap/a\.jpg"):
        boxes_in("path,x,y,w,h\na.jpg,300,0,10,10\n")


@pytest.mark.slow
def test_boxes_find_small_subjects_and_corrections_keep_their_crop(command):
    lines, random = ["path,label,x,y,width,height"], np.random.default_rng(0)
    Path("trap").mkdir()
    for number in range(18):
        scene, (x, y) = picture(9, number).resize((400, 400)), random.integers(10, 340, 2).tolist()
        scene.paste(picture(number % 3, number).resize((40, 40), Image.NEAREST), (x, y))
        scene.save(f"trap/{number % 3}-{number}.png")
        lines.append(
            f"trap/{number % 3}-{number}.png,{number % 3 if number < 9 else ''},{x},{y},40,40"
        )
    Path("t.csv").write_text("\n".join(lines))

    def right(boxes):
        command(f"fit t.csv --model=m --encoder=NETWORK {boxes}")
        command(f"predict trap --model=m --out=out.csv {boxes}")
        return sum(row["path"][5] == row["label"] for row in rows_of("out.csv"))

    assert right("") < 16 and right("--boxes=t.csv") == 18
    before = album().photos
    correct("out.csv", {"0-15": "new"})
    assert command("fit out.csv --model=m")[0] == 0
    after = album().photos
    row = album().labels().index("new")
    assert np.array_equal(after.features[row], before.features[before.keys.index(after.keys[row])])
    assert "was fitted on crops" in command("predict trap --model=m --out=whole.csv")[1]


@pytest.mark.slow
def test_tiles_are_part_of_the_model(network, tmp_path):
    images = [picture(kind, number) for kind in (0, 1) for number in range(2)]
    FewShotClassifier(network, tiles=2, reject_rate=0).fit(images, [0, 0, 1, 1]).save(
        tmp_path / "m"
    )
    loaded = FewShotClassifier.load(tmp_path / "m", encoder=network)
    assert loaded.tiles == 2
    assert np.array_equal(
        loaded.transform(images), FewShotClassifier(network, tiles=2).transform(images)
    )
    assert not np.allclose(loaded.transform(images), FewShotClassifier(network).transform(images))
    with pytest.raises(InputError, match="from 1 to 8"):
        FewShotClassifier(network, tiles=0).transform(images)


def detected(*detections, **more):
    """A file of MegaDetector's. Each detection is a category, a confidence and the box's x."""
    found = [{"category": c, "conf": p, "bbox": [x, 0, 0.1, 0.1]} for c, p, x in detections]
    return {"images": [{"file": "a.jpg", "detections": found}], **more}


@pytest.mark.parametrize(
    ("document", "x"),
    [
        (detected(("3", 0.95, 0.3), ("2", 0.9, 0.2), ("1", 0.3, 0.1)), 0.1),
        (detected(("3", 0.7, 0.3), ("2", 0.9, 0.2), ("1", 0.1, 0.1)), 0.2),
        (detected(("1", 0.9, 0.1), ("7", 0.5, 0.7), detection_categories={"7": "fox"}), 0.7),
        (detected(("1", 0.7, 0.1), info={"detector": "md_v4.1.0.pb"}), None),
        (
            detected(
                ("1", 0.1, 0.1), info={"detector_metadata": {"typical_detection_threshold": 0.05}}
            ),
            0.1,
        ),
        (detected(), None),
        ({"images": []}, None),
    ],
)
@pytest.mark.parametrize("speciesnet", [False, True])
def test_a_detectors_subject_is_its_surest_animal(document, x, speciesnet, boxes_in):
    if speciesnet:
        document, whole = dict(document), {"category": "0", "conf": 1.0, "bbox": [0, 0, 1, 1]}
        document["predictions"] = [
            {"filepath": f"D:\\traps\\{one['file']}", "detections": [whole, *one["detections"]]}
            for one in document.pop("images")
        ] + [{"filepath": "D:\\traps\\b.jpg", "failures": ["DETECTOR"]}]
    found = boxes_in(document, ["a.jpg", "b.jpg"])
    assert found == ({} if x is None else {"a.jpg": (x, 0, 0.1, 0.1)})


def coco(box, width=400, height=200):
    image = {"id": 1, "file_name": "a.jpg", "width": width, "height": height}
    return {"images": [image], "annotations": [{"image_id": 1, "bbox": box}]}


@pytest.mark.parametrize(
    "content",
    [
        coco([200, 50, 200, 100]),
        coco([200, 50, 203, 100]),
        coco([0.5, 0.25, 0.5, 0.5]),
        {"images": [{"file": "a.jpg", "detections": [{"bbox": [0.5, 0.25, 1.001, 0.5]}]}]},
        "path,xmin,ymin,xmax,ymax\na.jpg,0.500,0.250,1.000,0.750\n",
        "path;xmin;ymin;xmax;ymax\na.jpg;0,500;0,250;1,002;0,750\n",
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,400,200,fox,200,50,400,150\n",
        "path,x,y,width,height,image_width,image_height\na.jpg,200,50,200,100,400,200\n",
    ],
)
def test_a_box_holds_for_a_copy_of_any_size_and_ends_at_the_edge(content, boxes_in):
    assert boxes_in(content) == {"a.jpg": (0.5, 0.25, 0.5, 0.5)}


def test_a_width_beside_the_corners_may_be_the_boxs_own(boxes_in):
    table = "path,xmin,ymin,xmax,ymax,width,height\na.jpg,20,10,60,40,40,30\n"
    assert boxes_in(table) == {"a.jpg": (20, 10, 40, 30)}


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_box_on_a_photo_that_is_stored_on_its_side_turns_with_it(orientation, boxes_in):
    stored, exif = Image.new("L", (200, 100)), Image.Exif()
    stored.paste(255, (20, 10, 60, 40))
    exif[0x0112] = orientation
    stored.save("trap/a.jpg", "PNG", exif=exif)
    with Image.open("trap/a.jpg") as photo:
        left, top, right, bottom = ImageOps.exif_transpose(photo).getbbox()
    upright = [left, top, right - left, bottom - top]
    expected = pytest.approx(np.divide(upright, (100, 200) * 2))
    assert boxes_in(coco([40, 20, 80, 60]), [])["a.jpg"] == expected
    assert boxes_in(coco(upright, 100, 200), [])["a.jpg"] == expected
