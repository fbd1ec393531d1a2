import json
import shutil

import jax
import numpy as np
import pytest
import safetensors
import safetensors.numpy

from anyway_jax import Conv4, FewShotClassifier, InputError, Spec, maml, protonet, save
from anyway_jax.photos.embedding import encoder
from tests.encoders.tiny_networks import write_dinov2
from tests.photos.commands import editing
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


def write_run(folder, learner, seed=0):
    """A run folder with made-up weights."""
    spec, rng = Spec(input_shape=(16, 16, 3)), np.random.default_rng(seed)
    shapes = jax.eval_shape(lambda: learner.init(jax.random.key(0), spec))

    def made_up(path, like):
        return rng.uniform(0.5 if path[-1].key == "var" else -1, 1, like.shape).astype(like.dtype)

    save(folder, learner, jax.tree.map_with_path(made_up, shapes), spec)
    return folder


def with_encoder(run, change):
    """Edits the run's config."""
    config = json.loads((run / "config.json").read_bytes())
    config["encoder"] = change(config["encoder"])
    (run / "config.json").write_text(json.dumps(config))
    return run


def _with_format(path, number):
    with editing(path, number):
        pass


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
    run = write_run(tmp_path / "run", maml(Conv4()))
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
    own = {"name": f"{code}:pixels"}
    run = with_encoder(write_run(tmp_path / "run", protonet(Conv4())), lambda _: own)
    FewShotClassifier(run).fit(IMAGES, LABELS).save(tmp_path / "model")
    (tmp_path / "imported").unlink()
    code.write_text(OWN_ENCODER + "# Changed, so that it would run again.")
    with pytest.raises(InputError, match="may not import"):
        FewShotClassifier.load(tmp_path / "model")
    nested = shutil.copy(tmp_path / "model", tmp_path / "nested")
    with editing(nested) as document:
        document["encoder"]["config"] |= {"encoder.name": "conv4", "encoder": own}
    with pytest.raises(InputError, match="may not import"):
        FewShotClassifier.load(nested)
    assert not (tmp_path / "imported").exists()
    assert FewShotClassifier.load(tmp_path / "model", encoder=run).score(IMAGES, LABELS) == 1


def test_a_run_is_known_again_by_its_weights_and_its_settings(tmp_path):
    def run(name, seed=0):
        return write_run(tmp_path / name, protonet(Conv4()), seed)

    FewShotClassifier(run("first")).fit(IMAGES, LABELS).save(tmp_path / "model")
    FewShotClassifier.load(tmp_path / "model", encoder=run("same"))
    rounded = with_encoder(run("rounded"), lambda keys: keys | {"dtype": "bfloat16"})
    for other in (run("retrained", seed=1), rounded):
        with pytest.raises(InputError, match="other weights"):
            FewShotClassifier.load(tmp_path / "model", encoder=other)
