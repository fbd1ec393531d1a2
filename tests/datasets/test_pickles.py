import collections
import os
import pickle

import numpy as np
import pytest

from anyway_jax.datasets.readers.pickles import load_pickle
from anyway_jax.datasets.tree import Member
from anyway_jax.errors import InputError


def read(tmp_path, content):
    (tmp_path / "a.pkl").write_bytes(content)
    return load_pickle(Member((), "a.pkl", len(content), str(tmp_path / "a.pkl")))


@pytest.mark.parametrize("protocol", range(6))
def test_plain_data_comes_back_under_every_protocol(tmp_path, protocol):
    cube = np.arange(24, dtype=np.uint8).reshape(2, 3, 4) + 200
    arrays = [
        cube,
        cube.T,
        cube.transpose(1, 2, 0),
        cube.astype(">i4"),
        np.array(["é", "bc"]),
        cube[:0],
    ]
    rows = collections.defaultdict(list, {b"n01": [np.int64(3)]})
    content = collections.OrderedDict(arrays=arrays, rows=rows)
    found = read(tmp_path, pickle.dumps(content, protocol))
    assert found["rows"] == {"n01": [3]}
    assert [array.tolist() for array in found["arrays"]] == [array.tolist() for array in arrays]


def test_a_python_2_pickle_is_read(tmp_path):
    content = (
        b"\x80\x02}U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01K\x02\x85cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN"
        b"J\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89U\x02\x07\xfatbs."
    )
    assert read(tmp_path, content)["data"].tolist() == [7, 250]


def test_code_in_a_pickle_is_named_and_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(InputError, match=r"a\.pkl.*asks to run \w+\.mkdir"):
        read(tmp_path, pickle.dumps({"data": Trap()}))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "content", [b"", b"<html>", pickle.dumps(np.zeros(99))[:-50], pickle.dumps(np.array([{}]))]
)
def test_damage_and_arrays_of_objects_are_refused(tmp_path, content):
    with pytest.raises(InputError, match=r"a\.pkl is damaged, or is not a pickle of plain arrays"):
        read(tmp_path, content)
