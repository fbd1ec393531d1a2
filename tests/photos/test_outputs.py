"""Which existing files an output may replace."""

from pathlib import Path

import pytest

from anyway_jax.errors import InputError
from anyway_jax.photos.classifier import FewShotClassifier
from anyway_jax.photos.outputs.contact_sheet import write_contact_sheet
from anyway_jax.photos.outputs.replacing import (
    CONTACT_SHEET,
    MODEL,
    PREDICTIONS,
    require_replaceable,
)
from anyway_jax.photos.outputs.table import SortedPhoto, write_predictions
from tests.photos.pictures import blobs

HEADER = "path,label,confidence,known,group,corrected,second,label_next"
KINDS = (MODEL, PREDICTIONS, CONTACT_SHEET)


@pytest.mark.parametrize("purpose", KINDS)
@pytest.mark.parametrize(
    "content",
    [
        f"{HEADER}\na.jpg,x,0.5000,true,,猫。,y,\n".encode("shift_jis"),
        f"{HEADER}\na.jpg,x,0.5000,true,,cat,y,\n".replace("corrected", "korrigiert").encode(),
        f"{HEADER},mine\na.jpg,x,0.5000,true,,,y,,cat\n".encode(),
        f"{HEADER};\na.jpg,x,0.5000,true,,,y,;cat\n".encode(),  # Opened as one column.
        f"{HEADER}\na.jpg,x,0.5000,false,cat,,y,\n".encode(),
        f"{HEADER}\na.jpg,typed over,0.5,TRUE,,,y,\n".encode(),
        f"{HEADER}\na.jpg,photo,0.5000,true,,cat,label,\n".encode(),
        b"PK\x03\x04 a workbook",
        b"<!DOCTYPE html><p>My page",
        b"My notes",
    ],
)
def test_a_persons_work_is_never_replaced(content, purpose, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match="would be lost"):
        require_replaceable(purpose, tmp_path / "file")


@pytest.mark.parametrize("purpose", KINDS)
def test_only_an_empty_file_or_an_output_of_the_same_kind_is_replaced(purpose, tmp_path):
    common = {"path": Path('é, "1".jpg'), "label": "=a\nb", "confidence": 1.0, "second": None}
    common["key"] = bytes(32)
    rows = [
        SortedPhoto(**common, known=True, group=None, label_next=None),
        SortedPhoto(**common, known=False, group=0, label_next=1),
    ]
    FewShotClassifier(None, reject_rate=0).fit(*blobs([0], 1)).save(tmp_path / MODEL)
    (tmp_path / MODEL).write_bytes((tmp_path / MODEL).read_bytes()[:-9])  # Even a damaged one.
    write_predictions(tmp_path / PREDICTIONS, rows)
    write_contact_sheet(
        tmp_path / CONTACT_SHEET, rows, classes={"=a\nb": []}, table=Path(), problems=[]
    )
    (tmp_path / "empty").touch()
    for name in ("empty", purpose):
        require_replaceable(purpose, tmp_path / name)
    for name in set(KINDS) - {purpose}:
        with pytest.raises(InputError, match="would be lost"):
            require_replaceable(purpose, tmp_path / name)
