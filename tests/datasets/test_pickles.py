import collections
import os
import pickle

import numpy as np
import pytest

from anyway_jax import InputError
from anyway_jax.datasets.benchmarks.imagenet_classes import mini_classes
from tests.datasets.samples import load, write


def mini(root, content):
    return load(write(root, {"mini-imagenet-cache-val.pkl": content}), "val", "mini_imagenet")


VAL = mini_classes("val")
PIXELS = np.random.default_rng(0).integers(0, 256, (16, 4, 4, 3), np.uint8)
STORED = {
    "in C order": PIXELS,
    "in Fortran order": np.asfortranarray(PIXELS),
    "transposed": PIXELS.transpose(0, 3, 1, 2).copy().transpose(0, 2, 3, 1),
}


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("order", STORED)
def test_plain_data_comes_back_under_every_protocol(tmp_path, order, protocol):
    forms = [lambda n: [np.int64(n)], lambda n: np.array([n], ">i4")]
    rows = {name.encode(): forms[n % 2](n) for n, name in enumerate(VAL)}
    content = collections.OrderedDict(
        image_data=STORED[order],
        class_dict=collections.defaultdict(list, rows),
        others=[np.array(["é", "bc"]), PIXELS[:0]],
    )
    found = mini(tmp_path, pickle.dumps(content, protocol))
    assert found.class_names == tuple(VAL)
    np.testing.assert_array_equal(found.images, PIXELS)


def test_a_python_2_pickle_is_mini(tmp_path):
    """Its strings are bytes, the array's data included."""
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01(K\x10K\x04K\x04K\x03tcnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN"
        b"J\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T\x00\x03\x00\x00%btb"
    ) % PIXELS.tobytes()
    rows = b"".join(b"U\x09%b]K%cas" % (name.encode(), n) for n, name in enumerate(VAL))
    content = b"\x80\x02}U\x0aimage_data%bsU\x0aclass_dict}%bs." % (array, rows)
    np.testing.assert_array_equal(mini(tmp_path, content).images, PIXELS)


def test_code_in_a_pickle_is_named_and_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(InputError, match=r"\.pkl.*asks to run \w+\.mkdir"):
        mini(tmp_path, pickle.dumps({"data": Trap()}))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "content", [b"", b"<html>", pickle.dumps(np.zeros(99))[:-50], pickle.dumps(np.array([{}]))]
)
def test_damage_and_arrays_of_objects_are_refused(tmp_path, content):
    with pytest.raises(InputError, match=r"\.pkl is damaged, or is not a pickle of plain arrays"):
        mini(tmp_path, content)
