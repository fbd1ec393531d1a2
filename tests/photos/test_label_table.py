"""Tables of labels, however they were saved, and names that a spreadsheet would change."""

import itertools
import unicodedata
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from anyway_jax import InputError
from anyway_jax.photos.table import as_text, from_text
from tests.photos.commands import album
from tests.photos.pictures import picture

PLAIN = "path,label\nsub/été 1.jpg,café\nb.JPG,dog\nc.png,\n"


@pytest.fixture
def read(command):
    """Fits a model to a table beside these photos. Returns each one's label, or None."""
    numbers = itertools.count()

    def run(content, photos=(), table="table/t.csv"):
        folder = Path(table).parent
        for path in (folder / name for name in (*photos, Path(table).name)):
            path.parent.mkdir(parents=True, exist_ok=True)
            picture(next(numbers), 0).save(path, "PNG")
        Path(table).write_bytes(content)
        status, text = command(f"fit {table} --encoder=NETWORK --head=centroid --model=m")
        if status:
            raise InputError(text)
        stored = album()
        names = (Path(name).relative_to(folder).as_posix() for name in stored.photos.names)
        return dict(zip(names, stored.labels(), strict=True))

    return run


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.encode(),
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("cp1252"),
        PLAIN.encode("utf-16-be"),
        PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        PLAIN.replace("\n", "\r").encode(),
        ("sep=;\n" + PLAIN.replace(",", ";")).encode(),
        ("Birds, spring 2024;\n;\n" + PLAIN.replace(",", ";").replace("\n", "\n;\n")).encode(),
        PLAIN.replace("path,label", " File Name , LABEL ").replace("/", "\\").encode(),
        PLAIN.removeprefix("path,label\n").encode(),
        unicodedata.normalize("NFD", PLAIN).encode(),
        'Class,n,Path\n"café",1,"sub/été 1.jpg"\ndog,2,b.JPG\n,3,c.png\n,6,Total\n'.encode(),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(content, read):
    expected = {"sub/été 1.jpg": "café", "b.JPG": "dog", "c.png": None}
    assert read(content, expected) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no columns named path and label"),
        (b"a,b,c\n1.jpg,x,y\n", "no columns named path and label"),
        (b"PK\x03\x04...", "Save the sheet as CSV"),
        (b"path,label\na.jpg,cat\nb.jpg,black, white\n", "Line 3.*more cells"),
        (b'path,label\na.jpg,"cat\nb.jpg,dog\n', "Line 2.*quotation mark"),
        ("path,label\na.jpg,猫。\n".encode("shift_jis"), "not text in Unicode or Windows-1252"),
        (b"path,label\n,cat\n", "Line 2.*no path"),
        (b"path,label,confidence,known\na.jpg,cat,0.5,true\n", "no column named corrected"),
    ],
)
def test_what_cannot_be_read_safely_is_refused(content, message, read):
    with pytest.raises(InputError, match=message):
        read(content)


@given(st.text("'=+-@ 01e./ab"))
@example("'=x")
def test_every_name_survives_the_round_trip(name):
    assert from_text(as_text(name)) == name
    assert not as_text(name).lstrip().startswith(tuple("=+-@"))


def test_only_names_that_a_spreadsheet_would_change_are_marked():
    changed, kept = ["007", "1e5", "3-4", "1.50", "TRUE", "=A1"], ["2", "10", "1.5", "'til", "a-b"]
    assert list(map(as_text, changed + kept)) == [f"'{name}" for name in changed] + kept


@pytest.mark.parametrize(
    "name", ["March 2024", "SEPT2", "5 May", "1-Mar-24", "5 pm", "50%", "1,000", "$5", "(1)", " a"]
)
def test_dates_amounts_and_leading_spaces_are_marked_too(name):
    assert as_text(name) == f"'{name}" and from_text(f"'{name}") == name
    assert all(as_text(kept) == kept for kept in ("May", "marten 2", "2 jays", "May 5/1.jpg"))


def test_a_row_whose_classes_are_named_like_columns_is_no_header(read):
    assert read(b"path,label,corrected,second\na.jpg,photo,cat,label\n", ["a.jpg"]) == {
        "a.jpg": "cat"
    }


SURVEY = {"1.JPG": "owl", "north/may/1.JPG": "fox", "north/may/2.JPG": "elk", "south/1.JPG": "elk"}


def survey(header, row):
    lines = [header]
    for path, label in SURVEY.items():
        folder, _, name = path.rpartition("/")
        back = folder.replace("/", "\\")
        lines.append(row.format(folder=folder, back=back, name=name, path=path, label=label))
    return "\n".join(lines).encode()


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("RootFolder,File,RelativePath,DeleteFlag,Species", "site,{name},{back},false,{label}"),
        ("File,RelativePath,Folder,Species", "{name},{back},site,{label}"),
        ("Directory,FileName,Animal", "/elsewhere/site/{folder}/,{name},{label}"),
        ("path,filename,label", "./{folder},{name},{label}"),
        ("folder,path,label", "{folder},{path},{label}"),
    ],
)
def test_a_column_of_folders_tells_photos_of_one_name_apart(header, row, read):
    assert read(survey(header, row), SURVEY, "site/t.csv") == SURVEY


def test_a_repeated_name_is_not_given_to_the_folder_that_has_every_name(read):
    table = survey("Camera,File,label", "{folder},{name},{label}")
    with pytest.raises(InputError, match=r"names 1\.JPG, which could be"):
        read(table, SURVEY.keys() - {"1.JPG"})
