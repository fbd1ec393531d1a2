"""Published networks: tested as runs, referred to by runs, and embedded once."""

import json
import re
import shutil

import chex
import numpy as np
import pytest
import safetensors.numpy

import anyway_jax
from anyway_jax import InputError, cli
from tests import tiny
from tests.encoders.tiny_networks import write_dinov2

SMALL = {"ways": (3,), "shots": (1,), "queries": 2, "episodes": 4}


@pytest.fixture
def network(tmp_path):
    folder = write_dinov2(tmp_path / "network", patch=8, grid=2, width=64)
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": 16}))
    return folder


def lora(network, data, **changes):
    encoder = {"name": "pretrained", "source": str(network), "lora_rank": 2}
    own = {"learner__name": "protonet", "train__steps": 2, "val__every": 1}
    return tiny.config(data, encoder=encoder, **own | changes)


def embed(*words):
    return cli.main(["embed", *map(str, words)])


@pytest.mark.slow
def test_a_network_scores_on_a_folder_as_its_features_do(network, tmp_path, monkeypatch):
    monkeypatch.setattr("anyway_jax.photos.embedding.encoder.has_bfloat16_products", lambda: False)
    folder = tiny.write_folder(tmp_path / "data", noise=0.4)
    out = tmp_path / "features.npz"
    assert embed(folder, f"--encoder={network}", f"--out={out}") == 0
    for split in ("train", "val", "test"):
        images = anyway_jax.datasets.load_split("folder", split, directory=folder)
        rows = anyway_jax.datasets.load_split("arrays", split, directory=out)
        assert (rows.class_names, rows.labels.tolist()) == (
            images.class_names,
            images.labels.tolist(),
        )

    test = {**SMALL, "episodes": 20, "head.name": "protonet"}
    data = {"data.name": "folder", "data.dir": str(folder)}
    before = tiny.contents(network)
    [direct] = anyway_jax.evaluate(network, {"eval": test | data})
    plain = {"features": {"whiten": None, "centre": False, "length": None}, "train.steps": 0}
    config = anyway_jax.load_config("protonet:features", plain, {"data.dir": out, "eval": test})
    [embedded] = anyway_jax.train(config, tmp_path / "run").results
    assert direct["scores"] == embedded["scores"] and len(set(direct["scores"])) > 1
    assert direct["encoder"] == str(network) and tiny.contents(network) == before


def test_embedding_again_computes_nothing_and_replaces_only_its_own_file(
    network, tiny_data, tmp_path, monkeypatch, capsys
):
    out, mine = tmp_path / "features.npz", tmp_path / "mine.npz"
    assert embed(tiny_data, f"--encoder={network}", f"--out={out}") == 0
    first = dict(np.load(out))
    monkeypatch.delattr("anyway_jax.photos.embedding.encoder.Encoder.function")
    assert embed(tiny_data, f"--encoder={network}", f"--out={out}") == 0
    assert all(np.array_equal(array, np.load(out)[name]) for name, array in first.items())

    np.savez(mine, examples=np.eye(2), labels=[0, 1])
    assert embed(tiny_data, f"--encoder={network}", f"--out={mine}") == 2
    assert "would be lost" in capsys.readouterr().err and len(np.load(mine)["labels"]) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["glyphs"], "Name one data set or folder, and --out"),
        (["nowhere", "--out=x.npz"], "There is no folder nowhere"),
        (["glyphs", "--out=x.npy"], "must name a .npz file"),
        (["glyphs", "--out=x.npz", "--config.seed=1"], "only data.* keys"),
        (["glyphs", "--out=x.npz", "--encoder=dinov2-smal"], "Did you mean dinov2-small"),
    ],
)
def test_a_mistake_in_embed_is_named(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert embed(*words) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_a_mistyped_run_is_not_taken_for_a_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"There is no run folder exps/frist.*dinov2-small"):
        anyway_jax.evaluate("exps/frist")


@pytest.mark.slow
def test_a_run_refers_to_frozen_weights_and_resumes_exactly(network, tiny_data, tmp_path):
    whole = anyway_jax.train(lora(network, tiny_data), tmp_path / "whole").model
    anyway_jax.train(lora(network, tiny_data, train__steps=1), run := tmp_path / "parts")
    assert anyway_jax.train(lora(network, tiny_data), run).model.digest == whole.digest
    chex.assert_trees_all_equal(anyway_jax.load(run).variables, whole.variables)
    assert all("lora" in name for name in safetensors.numpy.load_file(run / "weights.safetensors"))
    stored = sum(path.stat().st_size for path in run.rglob("*") if path.is_file())
    assert stored < (network / "model.safetensors").stat().st_size / 2

    wider = {"encoder.lora_rank": 4, "train.init_from": run}
    with pytest.raises(InputError, match=r"has no params/encoder/lora/\S+ of the right shape"):
        anyway_jax.train(
            anyway_jax.make_config(lora(network, tiny_data), wider), tmp_path / "wider"
        )

    write_dinov2(network, patch=8, grid=2, width=64, seed=1)
    with pytest.raises(InputError, match="has changed"):
        anyway_jax.load(run)
    with pytest.raises(InputError, match="now has other weights"):
        anyway_jax.train(lora(network, tiny_data), run)


@pytest.mark.slow
def test_frozen_weights_that_came_from_another_network_are_kept(network, tiny_data, tmp_path):
    first = anyway_jax.train(lora(network, tiny_data, train__steps=0), tmp_path / "first")
    other = write_dinov2(
        shutil.copytree(network, tmp_path / "b"), patch=8, grid=2, width=64, seed=1
    )
    config = lora(other, tiny_data, train__steps=0, train__init_from=first.workdir)
    second = anyway_jax.load(anyway_jax.train(config, tmp_path / "second").workdir)
    chex.assert_trees_all_equal(second.variables, first.model.variables)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["amaml", "fmaml", "variadic"])
def test_a_preset_for_features_starts_from_their_whitening(method, tmp_path):
    random, labels = np.random.default_rng(0), np.arange(1200) // 30
    centres, noise = random.normal(size=(40, 16)), random.normal(size=(1200, 16))
    noise *= np.where(np.arange(16) < 2, 10, 0.3)[None]  # Two directions swamp the classes.
    np.savez(tmp_path / "x.npz", examples=centres[labels] + noise, labels=labels)
    short = {"train.steps": 2, "val": {"episodes": 20, "shots": (1,)}, "eval.protocols": ()}

    def at_the_start(**features):
        changes = short | {"data.dir": tmp_path / "x.npz", "features": features}
        config = anyway_jax.load_config(f"{method}:features", changes)
        log = anyway_jax.train(config, tmp_path / str(len(features))).workdir / "metrics.jsonl"
        return json.loads(log.read_text().splitlines()[0])

    whitened, barely = at_the_start(), at_the_start(whiten=1e6)
    assert (whitened["step"], whitened["split"]) == (0, "val")
    assert whitened["score"] > barely["score"] + 0.2


@pytest.mark.slow
def test_lora_starts_from_a_run_on_its_own_networks_features_and_no_others(network, tmp_path):
    folder, out = tiny.write_folder(tmp_path / "data"), tmp_path / "features.npz"
    assert embed(folder, f"--encoder={network}", f"--out={out}") == 0
    short = {"train": {"ways": (3,), "queries": 1}, "val": SMALL, "eval.protocols": ()}
    config = anyway_jax.load_config("protonet:features", short, {"data.dir": out, "train.steps": 0})
    start = anyway_jax.train(config, tmp_path / "start")

    def tune(source):
        keys = {"data": {"name": "folder", "dir": folder}, "train.init_from": start.workdir}
        keys |= {"encoder": {"source": str(source), "last_blocks": 1}, "train.steps": 1}
        return anyway_jax.train(
            anyway_jax.load_config("protonet:lora", short, keys), tmp_path / "on"
        )

    with pytest.raises(InputError, match=r"trained on features of .*network"):
        tune(shutil.copytree(network, tmp_path / "other"))
    states = (run.model.variables["state"]["encoder"] for run in (start, tune(network)))
    chex.assert_trees_all_equal(*(state["whitening_of_features"] for state in states))


@pytest.mark.slow
def test_a_run_keeps_its_networks_place_and_size(network, tiny_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = anyway_jax.train(lora("network", tiny_data, train__steps=0), tmp_path / "run").model
    (network / "preprocessor_config.json").write_text(json.dumps({"size": 32}))
    monkeypatch.chdir(tiny_data)
    images = tiny.arrays(shape=(4, 4, 3))[0][:2]
    learner, variables = anyway_jax.load(tmp_path / "run")
    expected = first.learner.embed(first.variables, images)
    np.testing.assert_allclose(learner.embed(variables, images), expected, atol=1e-5)


@pytest.mark.slow
def test_classes_that_trained_the_encoder_are_not_tested(tiny_run, tiny_data, tmp_path, capsys):
    data, out = shutil.copytree(tiny_data, tmp_path / "data"), tmp_path / "x.npz"
    shutil.move(data / "train" / "train0", data / "test")
    assert embed(data, f"--encoder={tiny_run.workdir}", f"--out={out}") == 0
    assert "1 of the 7 classes in the test split" in capsys.readouterr().err
    names = anyway_jax.datasets.load_split("arrays", "test", directory=out).class_names
    assert names == tuple(f"test{number}" for number in range(6))


def test_another_encoders_features_are_refused(tmp_path):
    rows = {"examples": np.random.default_rng(0).random((600, 4)), "labels": np.arange(600) // 20}
    for name in "ab":
        np.savez(tmp_path / f"{name}.npz", **rows, encoder=name)
    changes = {"data.dir": tmp_path / "a.npz", "train.steps": 0, "eval.protocols": ()}
    run = anyway_jax.train(anyway_jax.load_config("protonet:features", changes), tmp_path / "run")
    with pytest.raises(InputError, match="holds features of b, but this run takes those of a"):
        anyway_jax.evaluate(run.workdir, {"eval.data.dir": tmp_path / "b.npz"})


@pytest.mark.slow
def test_a_planned_run_on_features_embeds_its_data_first(tmp_path, monkeypatch, capsys):
    def embed_data(data, encoder, out):
        if not asked:
            asked.append((data.name, encoder))
            raise InputError("There is no connection.")
        out.parent.mkdir()
        np.savez(
            out, examples=np.random.default_rng(0).random((600, 4)), labels=np.arange(600) // 20
        )

    asked = []
    monkeypatch.setattr("anyway_jax.cli.reproduce.embed_data", embed_data)
    monkeypatch.setattr("anyway_jax.runs.jobs.whereabouts", lambda name: "here")
    words = ["reproduce", "any-way:features", "--only=protonet", f"--workdir={tmp_path}"]
    words += ["--config.encoder.channels=4", "--config.train.steps=0", "--config.eval.ways=3"]
    assert cli.main(words) == 1 and "no connection" in capsys.readouterr().err
    assert cli.main(words) == 0 and asked == [("cars", "dinov2-small")]
    assert re.search(r"ProtoNet +\| 3\d\.\d\d ±", capsys.readouterr().out)  # Guessing, of three.
