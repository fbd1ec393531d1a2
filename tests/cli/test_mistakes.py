"""A user's mistake ends in one short message and exit status 2, before anything is written."""

import shutil

import pytest

from anyway_jax import cli
from tests import tiny


@pytest.fixture
def refusal(capsys):
    def run(*words):
        status = cli.main([str(word) for word in words])
        last = capsys.readouterr().err.splitlines()[-1]
        assert (status, last[:7]) == (2, "Error: ")
        assert len(last) < 500
        return last

    return run


@pytest.fixture
def train(refusal, tiny_data, tmp_path):
    config = tiny.write_config(tmp_path / "config.py", tiny.config(tiny_data))

    def run(*words):
        message = refusal("train", f"--config={config}", f"--workdir={tmp_path / 'run'}", *words)
        assert not (tmp_path / "run").exists()
        return message

    return run


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("--config.train.stpes=5", "Did you mean train.steps"),
        ("--config.train.ways=(2,x)", "train.ways must be a tuple"),
        ("--config.train.steps", "needs a value"),
        ("--config.data.dir=nowhere", "nowhere"),
        ("--config.data.name=omniglott", "Did you mean omniglot"),
        ("--config.eval.ways=7", "needs 7 classes, but the test split of folder has 6"),
        ("--config.train.subclasses=2", "folder: set subclasses=0. See train.subclasses."),
        ("--config.train.batch=8", "needs episodes"),
        ("--config.train.augment=mine", "train.augment must have the form file.py:function"),
        ("--config.train.stage_sizes=2", "train.stage_steps needs a number"),
        ("--config.pretrain.data.name=cars", "shares the run's seed, data"),
        ("--config.pretrain.train.stpes=1", "Did you mean pretrain.train.steps"),
        ("--config.learner.outputs=1000000000", "learner.outputs must be at most 100,000"),
        ("--config.data.image_size=20000", "data.image_size must be at most 2,048"),
        ("--config.train.meta_batch=1000000000", "train.meta_batch must be at most 4,096"),
        ("--config.train.crop=100000", "train.crop must be at most 256"),
        ("--config.optimizer.warmup_steps=10000000000", "must be at most 2,147,483,647"),
        ("--config.encoder.features=100000000000", "Training a model of"),
        ("--config.eval.learner.ensemble=vote", "Unknown ensemble"),
        ("--config.eval.learner.outputs=9", "needs (9,)"),
        ("--config.train.freeze=body", "train.freeze"),
        ("--workdri=x", "Did you mean: workdir"),
        ("--platform=tpu", "finds only cpu"),
        ("--platform=abacus", "cpu|gpu|tpu"),
        ("--processes=2", "--coordinator=HOST:PORT"),
        ("stray", "Unexpected argument"),
    ],
)
def test_bad_arguments(train, word, cause):
    assert cause in train(word)


def test_sizes_are_refused_from_numbers_and_shapes(train, monkeypatch):
    wide = train("--config.encoder.name=conv4", "--config.encoder.channels=100000")
    assert "encoder.channels must be at most 16,384" in wide
    monkeypatch.setattr("anyway_jax.compiling.host_memory", lambda: 10**6)
    assert "Holding the images of one" in train("--config.train.crop=256")


def test_a_run_folder_that_cannot_be_made(train, tmp_path):
    (tmp_path / "file").touch()
    assert "Cannot write the run in" in train(f"--workdir={tmp_path / 'file' / 'run'}")


def test_a_corrupt_archive(train, tmp_path):
    (tmp_path / "photos.zip").write_bytes(b"PK\x03\x04 cut short")
    assert "photos.zip" in train(f"--config.data.dir={tmp_path / 'photos.zip'}")


@pytest.mark.parametrize("left", [0, 1, 2])
def test_a_class_with_too_few_images(train, tiny_data, tmp_path, left):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    for image in sorted((data / "test/test4").iterdir())[left:]:
        image.unlink()
    assert "test4" in train(f"--config.data.dir={data}")


def test_other_commands(refusal, tmp_path):
    assert "Did you mean train" in refusal("trian")
    assert "Name a config" in refusal("train")
    assert "Name one run folder" in refusal("evaluate")
    assert "no run folder" in refusal("evaluate", tmp_path / "gone")
    assert "not a run folder" in refusal("evaluate", tmp_path)
    assert "Did you mean omniglot" in refusal("download", "omniglott")


def test_help_and_the_list_of_presets(capsys):
    for name in cli.COMMANDS:
        assert cli.main([name, "--help"]) == 0
        assert f"usage: anyway-jax {name}" in capsys.readouterr().out
    assert cli.main(["train", "--list"]) == 0
    listed = capsys.readouterr().out
    assert "fmaml:cars_1shot\n" in listed and "_10way" in listed


@pytest.mark.slow
def test_evaluate_prints_a_table_and_a_quick_start_says_what_it_is(tiny_run, tmp_path, capsys):
    words = ["evaluate", str(tiny_run.workdir), f"--out={tmp_path / 'out.json'}"]
    assert cli.main(words) == 0
    printed = capsys.readouterr().out
    assert f"{100 * tiny_run.results[0]['accuracy']:.2f}" in printed
    assert "inductive" in printed and "quick start" not in printed
    assert cli.main([*words, "--config.eval.data.name=glyphs", "--config.eval.episodes=1"]) == 0
    printed = capsys.readouterr().out
    assert "undefined" in printed and "quick start" in printed and "amaml:omniglot" in printed
