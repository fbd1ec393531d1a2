import json
import shutil
import struct
import sys

import pytest
from PIL import Image

from anyway_jax import InputError
from tests.datasets.samples import SPLITS, colour, load, numbers

CLASSES = [f"tile{number}" for number in range(6)]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """A data set that TFDS itself writes. Picture n has label n modulo 6."""
    pytest.importorskip("array_record")
    import tensorflow_datasets as tfds

    class Tiles(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.10.0")

        def _info(self):
            features = {
                "photo": tfds.features.Image(encoding_format="png"),
                "kind": tfds.features.ClassLabel(names=CLASSES),
                "size": tfds.features.ClassLabel(names=["small", "large"]),
            }
            return tfds.core.DatasetInfo(
                builder=self,
                features=tfds.features.FeaturesDict(features),
                supervised_keys=("photo", "kind"),
            )

        def _split_generators(self, dl_manager):
            parts = {"train": range(60), "test": range(60, 73), "small": range(6)}
            return {name: self._generate_examples(part) for name, part in parts.items()}

        def _generate_examples(self, part):
            for n in part:
                photo = Image.new("RGB", (5, 7), colour(n))
                yield n, {"photo": photo, "kind": -1 if n == 72 else n % 6, "size": 0}

    home = tmp_path_factory.mktemp("tensorflow_datasets")
    with pytest.MonkeyPatch.context() as patch:
        # A new builder otherwise asks the cloud bucket for its metadata.
        patch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
        builder = Tiles(data_dir=home, file_format="array_record")
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    return home


def test_a_split_by_class_pools_the_usual_splits(prepared):
    splits = [numbers(load(prepared, split, "tfds:tiles")) for split in SPLITS]
    assert [len(split) for split in splits] == [2, 2, 2]
    found = {name: sorted(images) for split in splits for name, images in split.items()}
    assert found == {name: list(range(label, 72, 6)) for label, name in enumerate(CLASSES)}


def test_a_split_by_image_keeps_the_test_set(prepared, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(prepared))
    train, val, test = (
        numbers(load(None, s, "tfds:tiles:1.*.*", split_by="image")) for s in SPLITS
    )
    assert sorted(test["tile1"]) == [61, 67]
    assert sorted(train["tile1"] + val["tile1"]) == list(range(1, 60, 6))


def test_the_same_records_as_tfrecord_files_and_cut_short(prepared, tmp_path):
    from array_record.python.array_record_module import ArrayRecordReader

    folder = shutil.copytree(prepared / "tiles/1.10.0", tmp_path / "tiles/1.10.0")
    for shard in list(folder.glob("*.array_record-*")):
        records = ArrayRecordReader(str(shard)).read_all()
        framed = b"".join(struct.pack("<QI", len(r), 0) + r + bytes(4) for r in records)
        shard.with_name(shard.name.replace("array_record", "tfrecord")).write_bytes(framed)
    info = folder / "dataset_info.json"
    info.write_text(info.read_text().replace("array_record", "tfrecord"))
    assert (
        load(tmp_path, name="tfds:tiles").fingerprint
        == load(prepared, name="tfds:tiles").fingerprint
    )
    next(folder.glob("*-train.tfrecord-*")).write_bytes(b"")
    with pytest.raises(InputError, match="train split is cut short"):
        load(tmp_path, name="tfds:tiles")


def test_configs_must_be_named_and_the_newest_version_is_taken(prepared, tmp_path):
    shutil.copytree(prepared / "tiles/1.10.0", tmp_path / "tiles/red/1.10.0")
    for broken in ("red/1.9.0", "blue/1.0.0"):
        (tmp_path / "tiles" / broken).mkdir(parents=True)
        (tmp_path / "tiles" / broken / "dataset_info.json").write_text("{")
    assert len(load(tmp_path, name="tfds:tiles/red").class_names) == 2
    with pytest.raises(InputError, match="configs blue, red"):
        load(tmp_path, name="tfds:tiles")
    with pytest.raises(InputError, match="Prepare it again"):
        load(tmp_path, name="tfds:tiles/blue")


def test_a_data_set_without_one_clear_label_is_refused(prepared, tmp_path):
    info = shutil.copytree(prepared / "tiles", tmp_path / "tiles") / "1.10.0/dataset_info.json"
    content = json.loads(info.read_text())
    del content["supervisedKeys"]
    info.write_text(json.dumps(content))
    with pytest.raises(InputError, match="needs one label for each example"):
        load(tmp_path, name="tfds:tiles")


@pytest.mark.parametrize(
    ("name", "message"), [("tfds:dtd", "`tfds build dtd --data_dir="), ("tfds:", "should read")]
)
def test_an_unprepared_data_set_says_how_to_prepare_it(name, message):
    with pytest.raises(InputError, match=message):
        load(None, name=name)


def test_a_failed_import_is_not_blamed_on_the_data(prepared, monkeypatch):
    """With protobuf 5.29, importing tensorflow-metadata 1.21 raises this."""

    class Incompatible:
        def find_spec(self, name, *_):
            if name == "tensorflow_datasets.public_api":
                raise RuntimeError("Detected mismatched Protobuf Gencode/Runtime major versions")

    monkeypatch.delitem(sys.modules, "tensorflow_datasets.public_api")
    monkeypatch.setattr(sys, "meta_path", [Incompatible(), *sys.meta_path])
    with pytest.raises(InputError, match=r"cannot be imported.*Gencode.*tensorflow-metadata<1\.18"):
        load(prepared, name="tfds:tiles")
