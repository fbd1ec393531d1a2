"""Crops from boxes, and tiles."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from anyway_jax import FewShotClassifier, InputError
from anyway_jax.photos.embedding.boxes import Box, read_boxes
from anyway_jax.photos.model.file import read_labels
from tests.photos.commands import correct, rows_of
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
COCO = {
    "images": [{"id": 7, "file_name": "site/a.jpg"}],
    "annotations": [{"image_id": 7, "bbox": box} for box in ([20, 20, 40, 40], [0, 0, 5, 5])],
}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(MEGADETECTOR),
        "\ufeff" + json.dumps(COCO),
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,200,100,fox,20,20,60,60\n",
        "path;X;Y;Width;Height\r\nsite/a.jpg;0,1;0,2;0,2;0,4\r\nb.jpg;;;;\r\n",
    ],
)
def test_each_form_gives_the_same_square(text, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/a.jpg").touch()
    (tmp_path / "boxes").write_text(text, "utf-8")
    [(path, box)] = read_boxes([tmp_path / "boxes"]).items()
    assert path == tmp_path / "site/a.jpg" and box.square((200, 100), "") == (17, 17, 63, 63)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,label\na.jpg,fox\n", "holds no box"),
        ("path,x,y,w,h\na.jpg,1,2,three,4\n", "Line 2 .* not four numbers"),
        ("path,xmin,ymin,xmax,ymax\na.jpg,9,9,5,5\n", "no width"),
        ('path,x,y,w,h\na.jpg,"1,200",2,30,40\n', "1,200, which may be a decimal"),
        ("path;xmin;ymin;xmax;ymax\na.jpg;1.205;300;1.851;900\n", "no width"),
        ("path,x,y,w,h\nelsewhere.jpg,1,2,3,4\n", "No photo that"),
        ('{"images": [{"detections": [{}]}]}', "neither in MegaDetector's form"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(text, cause, tmp_path):
    (tmp_path / "boxes").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_boxes([tmp_path / "boxes"])


def test_a_square_stays_inside_the_photo():
    assert Box(190, 0, 10, 100).square((200, 100), "") == (85, 0, 200, 100)
    with pytest.raises(InputError, match=r"lies outside a\.jpg"):
        Box(300, 0, 10, 10).square((200, 100), "a.jpg")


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
    before = read_labels(Path("m")).examples
    correct("out.csv", {"0-15": "new"})
    assert command("fit out.csv --model=m")[0] == 0
    after = read_labels(Path("m")).examples
    row = after.labels.index("new")
    assert np.array_equal(after.features[row], before.features[before.keys.index(after.keys[row])])
    assert "was fitted on crops" in command("predict trap --model=m --out=whole.csv")[1]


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
