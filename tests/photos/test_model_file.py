import shutil

import jax
import numpy as np
import pytest
import safetensors
import safetensors.numpy

from anyway_jax import FewShotClassifier, InputError
from anyway_jax.methods.learner import Spec
from anyway_jax.photos.embedding import encoder
from anyway_jax.runs import run_folder
from anyway_jax.runs.building import build_learner
from anyway_jax.runs.config import complete, settings_from
from anyway_jax.runs.weights import Weights, write_weights
from anyway_jax.training import named_arrays
from tests.encoders.tiny_networks import write_dinov2
from tests.photos.pictures import blobs, picture

pytestmark = pytest.mark.filterwarnings("ignore:Too few labels")

IMAGES, LABELS = [picture(kind, n) for kind in (0, 1) for n in (0, 1)], list("aabb")

OWN_ENCODER = """
import pathlib
import flax.linen as nn

pathlib.Path(__file__).with_name("imported").touch()

class Pixels(nn.Module):
    def __call__(self, x, *, mask, train):
        return x.reshape(len(x), -1)

def pixels():
    return Pixels()
"""


def write_run(folder, keys):
    """A run folder with made-up weights."""
    config, spec, rng = complete(keys), Spec(input_shape=(16, 16, 3)), np.random.default_rng(0)
    learner = build_learner(settings_from(config))
    shapes = named_arrays.flatten(jax.eval_shape(lambda: learner.init(jax.random.key(0), spec)))
    arrays = {
        name: rng.uniform(0.5 if name.endswith("var") else -1, 1, like.shape).astype(like.dtype)
        for name, like in shapes.items()
    }
    with run_folder.claimed(folder, config, {}):
        write_weights(folder / run_folder.WEIGHTS, Weights(arrays=arrays, spec=spec, step=1))
    return folder


def _with_format(path, number):
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() | {"format": number}
    path.write_bytes(safetensors.numpy.save(safetensors.numpy.load(path.read_bytes()), metadata))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1] + b"!"), "checksum"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (lambda path: _with_format(path, "4"), "newer anyway_jax.*Upgrade"),
        (lambda path: path.write_bytes(safetensors.numpy.save({})), "not a photo model"),
        (lambda path: path.unlink(), "There is no model file"),
    ],
)
def test_a_damaged_or_newer_file_is_explained(damage, message, tmp_path):
    FewShotClassifier(None).fit(*blobs([0, 1], 1)).save(tmp_path / "model")
    damage(tmp_path / "model")
    with pytest.raises(InputError, match=message):
        FewShotClassifier.load(tmp_path / "model")


def test_a_network_is_pinned_but_not_held(network, tmp_path):
    FewShotClassifier(network).fit(IMAGES, LABELS).save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 50_000
    moved = shutil.copytree(network, tmp_path / "moved")
    assert FewShotClassifier.load(tmp_path / "model", encoder=moved).score(IMAGES, LABELS) == 1
    with pytest.raises(InputError, match="other weights"):
        FewShotClassifier.load(tmp_path / "model", encoder=write_dinov2(moved))


def test_a_moved_network_is_asked_for_at_once(network, tmp_path):
    folder = shutil.copytree(network, tmp_path / "network")
    FewShotClassifier(encoder=folder).fit(IMAGES, LABELS).save(tmp_path / "model")
    folder.rename(tmp_path / "elsewhere")
    with pytest.raises(ValueError, match=r"which is gone\. Name its new folder"):
        FewShotClassifier.load(tmp_path / "model")


def test_a_maml_run_is_an_encoder_and_the_file_outlives_it(tmp_path, monkeypatch):
    run = write_run(tmp_path / "run", {"learner.name": "maml"})
    fitted = FewShotClassifier(run).fit(IMAGES, LABELS)
    fitted.save(tmp_path / "model")
    expected = fitted.score_samples(IMAGES)
    shutil.rmtree(run)
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setattr(encoder, "_compile", encoder._compile.__wrapped__)  # as in a new process
    loaded = FewShotClassifier.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.score_samples(IMAGES[2:3]), expected[2:3])


def test_a_file_never_imports_the_code_that_it_names(tmp_path):
    code = tmp_path / "own.py"
    code.write_text(OWN_ENCODER)
    run = write_run(
        tmp_path / "run", {"learner.name": "protonet", "encoder.name": f"{code}:pixels"}
    )
    FewShotClassifier(run).fit(IMAGES, LABELS).save(tmp_path / "model")
    (tmp_path / "imported").unlink()
    code.write_text(OWN_ENCODER + "# Changed, so that it would run again.")
    with pytest.raises(InputError, match="may not import"):
        FewShotClassifier.load(tmp_path / "model")
    nested = {
        "learner.name": "maml",
        "encoder.name": "conv4",
        "encoder": {"name": f"{code}:pixels"},
    }
    with pytest.raises(InputError, match="may not import"):
        encoder.reopen(encoder.Encoder(name="", digest="", input_shape=(), config=nested), None)
    assert not (tmp_path / "imported").exists()
    assert FewShotClassifier.load(tmp_path / "model", encoder=run).score(IMAGES, LABELS) == 1


def test_a_run_is_known_again_by_its_weights_and_its_settings(tmp_path):
    keys = {"learner.name": "protonet"}
    run = write_run(tmp_path / "run", keys)
    FewShotClassifier(run).fit(IMAGES, LABELS).save(tmp_path / "model")
    FewShotClassifier.load(tmp_path / "model", encoder=write_run(tmp_path / "same", keys))
    for name, change in {
        "weights": {"encoder.channels": 8},
        "setting": {"encoder.dtype": "bfloat16"},
    }.items():
        with pytest.raises(InputError, match="other weights"):
            FewShotClassifier.load(
                tmp_path / "model", encoder=write_run(tmp_path / name, keys | change)
            )
