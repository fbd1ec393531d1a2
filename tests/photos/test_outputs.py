"""Which existing files an output may replace."""

from pathlib import Path

import pytest

from anyway_jax import FewShotClassifier
from tests.photos.pictures import picture

HEADER = "path,label,confidence,known,group,corrected,second,label_next"
WRITERS = {
    "model": "fit labelled --encoder=NETWORK --afresh --model={}",
    "table": "predict pile --model=m --out={}",
    "sheet": "predict pile --model=m --out=beside.csv --html={}",
}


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
def test_a_persons_work_is_never_replaced(command, any_model, content):
    Path("file").write_bytes(content)
    for line in WRITERS.values():
        status, text = command(line.format("file"))
        assert status == 2 and "would be lost" in text and Path("file").read_bytes() == content


@pytest.mark.filterwarnings("ignore:Too few labels")
def test_only_an_empty_file_or_an_output_of_the_same_kind_is_replaced(command, network):
    FewShotClassifier(network).fit([picture(0, 0), picture(1, 0)], ["=a\nb", "c"]).save("m")
    picture(0, 1).save('pile/é, "1".png')
    for kind, line in WRITERS.items():
        Path(kind).touch()
        assert command(line.format(kind))[0] == 0
    Path("model").write_bytes(Path("model").read_bytes()[:-9])  # Even a damaged one.
    for kind, line in WRITERS.items():
        for other in WRITERS.keys() - {kind}:
            status, text = command(line.format(other))
            assert status == 2 and "would be lost" in text
    assert [command(line.format(kind))[0] for kind, line in WRITERS.items()] == [0, 0, 0]
