import io
import json
import sys
from pathlib import Path

import openpyxl
import pytest

from anyway_jax import InputError
from anyway_jax.datasets.folders.matching import locate
from anyway_jax.datasets.folders.table import parse_table
from tests.datasets.samples import load, numbers, png, write


def parse(content, **options):
    return parse_table(content.encode() if isinstance(content, str) else content, "t", **options)


def pairs(content, **options):
    return [(row.path, row.label) for row in parse(content, **options).rows]


@pytest.fixture
def read(tmp_path, capsys):
    """A table as a data set of the images a, b and c: each image's label, and the warnings."""

    def read(content):
        files = {f"{name}.jpg": png(number) for number, name in enumerate("abc")}
        write(
            tmp_path, files | {"t.csv": content.encode() if isinstance(content, str) else content}
        )
        classes = numbers(load(tmp_path / "t.csv", split_by="image"))
        said = capsys.readouterr().err.splitlines()
        labels = {"abc"[number]: label for label in classes for number in classes[label]}
        return labels, [line for line in said if not line.startswith(("Read ", "Left out"))]

    return read


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


FORMS = {
    "another name for the label": "filename,species,site\na.jpg,ant,north\nb.jpg,7,south\n",
    "headers in another language": "Art;Bild\nant;a.jpg\n7;b.jpg\n",
    "an index from pandas": ",img,kind\n0,a.jpg,ant\n1,b.jpg,7\n",
    "Roboflow": "filename, ant, 7\na.jpg, 1, 0\nb.jpg, 0, 1\n",
    "ticks beside other columns": "image,site,ant,7\na.jpg,x,1.0,0.0\nb.jpg,y,0.0,1.0\n",
    "ticks from NumPy, with units and totals": "filename,ant,7\n-,-,-\n"
    "a.jpg,1.000e+00,0.000e+00\nb.jpg,NaN,1.000e+00\nTotal,9,9\n",
    "a comment that names an image": "# see, a.jpg\nfile,kind\na.jpg,ant\nb.jpg,7\n",
    "Label Studio": '"annotation_id","annotator","choice","created_at","id","image","lead_time"\n'
    '4,"1","ant","2024-05-01T10:00:00Z",1,"a.jpg",1.5\n5,"1","7","2024-05-01T10:01:00Z",2,"b.jpg",2\n',
    "Hugging Face": '{"file_name": "a.jpg", "label": "ant"}\n{"file_name": "b.jpg", "label": 7}\n',
    "records": json.dumps([{"image": "a.jpg", "choice": ["ant"]}, {"image": "b.jpg", "choice": 7}]),
    "Caffe": "a.jpg ant\r\nb.jpg 7\r\n",
    "joined tables": "path,label\na.jpg,ant\npath,label\n# more\nb.jpg,7\n",
    "a workbook": workbook(
        [["Notes"]], [["Insects"], [], ["File", "Label"], ["a.jpg", "ant"], ["b.jpg", 7.0]]
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_labels(read, form):
    assert read(FORMS[form]) == ({"a": "ant", "b": "7"}, [])


def test_a_workbook_without_the_extra_says_what_to_install(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(InputError, match=r"t\.csv needs openpyxl.*anyway-jax\[xlsx\]"):
        read(FORMS["a workbook"])


def test_ids_need_no_ending_and_other_cells_come_back():
    first, second = parse("id,label,Taken At\n007,ant,noon\n8,,\n").rows
    assert (first.line, first.path, first.label, second.label) == (2, "007", "ant", "")
    assert first.cells == {"id": "007", "label": "ant", "takenat": "noon"}


def test_a_no_break_space_starts_no_second_class(read):
    labels, _ = read("path,label\na.jpg,blue tit\nb.jpg,blue\xa0tit\n")
    assert labels == {"a": "blue tit", "b": "blue tit"}


@pytest.mark.parametrize("label", ["€5", "½", "n°3", "maçã"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("end", ["", "\x1a", "\0\0\0"])
def test_a_few_odd_characters_do_not_mislead_the_decoder(read, label, encoding, end):
    labels, notes = read(f"path,label\na.jpg,{label}\nb.jpg,{label}\n{end}".encode(encoding))
    assert labels == {"a": label, "b": label}
    assert bool(notes) == (encoding == "cp1252")


def test_ambiguous_columns_are_listed_and_can_be_chosen():
    content = "left,right,kind,site\na.jpg,b.jpg,ant,north\n"
    with pytest.raises(InputError, match=r"left, right, kind, site.*--path-column"):
        parse(content)
    with pytest.raises(InputError, match=r"left, right, kind, site.*--label-column"):
        parse(content, path_column="right")
    assert pairs(content, path_column="Right", label_column="4") == [("b.jpg", "north")]
    with pytest.raises(InputError, match=r"--label-column 'sites'\. Did you mean site"):
        parse(content, path_column="left", label_column="sites")
    assert pairs("x,a.jpg,ant\n", label_column="3") == [("a.jpg", "ant")]


def test_a_table_without_header_or_endings_is_read_by_numbers():
    assert pairs("1,2\n2,5\n", path_column="1", label_column="2") == [("1", "2"), ("2", "5")]


def test_the_label_train_is_no_split(read):
    assert read("file,kind\na.jpg,train\n")[0] == {"a": "train"}
    content = "path,label,corrected\na.jpg,bus,train\nb.jpg,bus,test\n"
    assert pairs(content, preferred="corrected") == [("a.jpg", "train"), ("b.jpg", "test")]


def test_ticks_beside_a_label_are_no_classes(read):
    assert read("file,species,day,night\na.jpg,ant,1,0\n")[0] == {"a": "ant"}


@pytest.mark.parametrize(
    "content",
    [
        "file,ant,bee\na.jpg,1,0\nb.jpg,1,1\n",
        'image,choice\na.jpg,ant\nb.jpg,"{""choices"": [""ant"", ""bee""]}"\n',
        "image,labels\na.jpg,['ant']\nb.jpg,\"['ant', 'bee']\"\n",
    ],
)
def test_an_image_in_two_classes_counts_as_unlabelled(read, content):
    labels, [note] = read(content)
    assert labels == {"a": "ant"} and "several labels (line 3)" in note


@pytest.mark.parametrize(
    ("cell", "warned"),
    [("ant;bee", 1), ("ant, wasp", 1), ("ant bee", 1), ("ant lion", 0), ("tench, Tinca tinca", 0)],
)
def test_two_labels_in_one_cell_get_a_warning(read, cell, warned):
    _, notes = read(f'path,label\na.jpg,ant\nb.jpg,bee\nc.jpg,"{cell}"\n')
    assert [cell in note for note in notes] == [True] * warned


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"file_name": "a.jpg", "label": "ant"}\n{"file', "not a JSON list"),
        ('{"class_roots": ["a"], "class_names": []}', "not a JSON list"),
        (workbook([["a"]])[:-50], "Save the sheet as CSV"),
        (bytes(range(256)), "not text"),
        ("path,label\na.jpg,Möwe\0\nb.jpg,Möwe\n" + "c.jpg,ant\n" * 20, "not text"),
        ("file,ant,bee\na.jpg,1,0\nb.jpg,0,x\nc.jpg,0,1\n", "Line 3 of .*t.csv has 'x' under bee"),
    ],
    ids=["cut lines", "uneven lists", "cut workbook", "binary", "a zero", "no tick"],
)
def test_a_damaged_table_is_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def found(root, files, cells, table="labels.csv", images=None):
    write(root, dict.fromkeys(files, b""))
    paths = locate(cells, root / table, images and root / images, search=True)
    return [path.relative_to(root).as_posix() if path.is_file() else None for path in paths]


@pytest.mark.parametrize(
    "spelling",
    [
        "{}.jpg",
        "{}",
        "{}.JPG",
        "/home/someone/set/images/{}.jpg",
        "C:\\set\\images\\{}.jpg",
        "/data/upload/3/0a1b2c3d-{}.jpg",
        "/data/local-files/?d=set/images/{}.jpg",
        "https://example.org/set/{}.jpg",
    ],
)
def test_images_are_found_below_the_table(tmp_path, spelling):
    files = ["images/a.jpg", "images/b.c.jpg"]
    cells = [spelling.format(name) for name in ("a", "b.c", "lost")]
    assert found(tmp_path, [*files, "masks/a.png"], cells) == [*files, None]


def test_names_that_two_folders_share_go_by_the_split_or_are_refused(tmp_path):
    files = ["train_images/1.jpg", "test_images/1.jpg"]
    assert found(tmp_path, files, ["1"], "trainLabels.csv") == files[:1]
    assert found(tmp_path, files, ["1"], images="test_images") == files[1:]
    with pytest.raises(InputError, match=r"could be test_images/1\.jpg, train_images.*--images"):
        found(tmp_path, files, ["1"])
    assert found(tmp_path, ["train_images/2.jpg"], ["1", "2"])[0] == files[0]


def test_a_missing_image_is_not_taken_for_its_namesake(tmp_path):
    files = ["all/ant/1.jpg", "all/ant/2.jpg", "all/ant/3.jpg"]
    assert found(tmp_path, files, ["ant/1.jpg", "ant/2.jpg", "bee/3.jpg"]) == [*files[:2], None]
    with pytest.raises(InputError, match=r"lists x/1\.jpg and y/1\.jpg"):
        found(tmp_path, files, ["x/1.jpg", "y/1.jpg"])


def test_the_folder_of_images_must_exist(tmp_path):
    with pytest.raises(InputError, match="--images is nowhere"):
        locate(["a.jpg"], tmp_path / "t.csv", Path("nowhere"), search=True)


def test_one_control_character_does_not_make_a_short_table_binary():
    assert [path for path, _ in pairs("path,label\nimg0.jpg,a\x01b\n")] == ["img0.jpg"]
