import functools
import json
import re
from pathlib import Path

import jax
import numpy as np
import pytest

from anyway_jax import InputError, Spec, load_config, make_config, make_pool, parallel
from anyway_jax.cli.train import quick_start_note
from anyway_jax.runs import building, presets
from anyway_jax.runs.config import Typed, complete, flattened, settings_from
from anyway_jax.runs.settings import SECTIONS
from anyway_jax.training.optimizers import without_parts
from anyway_jax.training.state import TrainState
from anyway_jax.training.step import apply_update, meta_gradient


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("train.ways", "(3, 5)", (3, 5)),
        ("train.ways", "3,5", (3, 5)),
        ("train.ways", "[5]", (5,)),
        ("train.ways", "(5)", (5,)),
        ("train.steps", "6e4", 60_000),
        ("learner.inner_rate", "1", 1.0),
        ("learner.first_order", "true", True),
        ("learner.assignments", "None", None),
        ("data.dir", "2024", "2024"),
        ("data.dir", "C:\\my photos,(é)", "C:\\my photos,(é)"),
        ("train.freeze", "('encoder', 'head')", ("encoder", "head")),
        ("train.freeze", "encoder", ("encoder",)),
        ("train.freeze", "()", ()),
        ("eval.learner.ensemble_size", "12", 12),
    ],
)
def test_typed_values(key, text, value):
    found = complete({key: Typed(text)})[key]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("train.ways", "(2,x)", r"train.ways must be a tuple of whole numbers.*not '\(2,x\)'"),
        ("train.ways", "(3,5", "tuple of whole numbers"),
        ("train.ways", "3 5", "tuple of whole numbers"),
        ("train.ways", "(2.5,)", "tuple of whole numbers"),
        ("train.ways", "()", "train.ways is empty"),
        ("train.ways", "(5,0)", "train.ways must be at least 1"),
        ("train.steps", "", "a whole number"),
        ("train.steps", "True", "a whole number"),
        ("train.steps", "inf", "a whole number"),
        ("train.steps", "None", "a whole number"),
        ("learner.inner_rate", "0,5", "must be a number"),
        ("learner.first_order", "maybe", "True or False"),
        ("seed", "-1", "seed must lie between 0"),
        ("train.stpes", "1", "Did you mean train.steps"),
        ("learner.alpha", "1", r"Unknown config key 'learner\.alpha'"),
        ("eval.learner.inner_step", "1", "Did you mean eval.learner.inner_steps"),
        ("train", "1", "a group of keys"),
        ("learner.name", "band", "Did you mean bande"),
        ("learner.name", "gone.py:mine", "no file .*gone.py"),
        ("eval.protocols", "cluster", "Did you mean clustering"),
    ],
)
def test_bad_values_are_named(key, text, message):
    with pytest.raises(InputError, match=message):
        settings_from(complete({key: Typed(text)}))


def test_naming_another_learner_drops_the_old_ones_settings():
    config = load_config("amaml", {"learner.name": "protonet", "learner.temperature": 3})
    assert "outputs" not in config.learner
    assert (config.learner.temperature, config.train.ways) == (3.0, (3, 5, 7, 9))


def test_settings_given_before_any_name_stay_only_where_they_apply():
    config = make_config(
        {"encoder.initializer": "xavier", "encoder.depth": 10}, {"encoder.name": "wide_resnet"}
    )
    assert "initializer" not in config.encoder
    assert config.encoder.depth == 10


def test_a_config_survives_json():
    config = load_config("bande:omniglot_alphabets")
    assert make_config(json.loads(json.dumps(config.to_dict()))) == config


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("amaml:omniglott", "Did you mean omniglot"),
        ("amaml:zzz", "train --list"),
        ("ammal", "Did you mean amaml"),
        ("configs/gone.py:omniglot", "no config file configs.gone.py"),
        (__file__, "has no get_config"),
    ],
)
def test_bad_sources_are_named(source, message):
    with pytest.raises(InputError, match=message):
        load_config(source)


@pytest.mark.parametrize("name", presets.shipped_files())
def test_the_command_that_follows_a_quick_start_exists(name):
    source = quick_start_note(name).rpartition("--config=")[2]
    assert load_config(source).data.name == "omniglot"


@pytest.mark.parametrize(
    ("data", "steps"), [("mini_imagenet", 40_000), ("tiered_imagenet", 40_000), ("cars", 12_000)]
)
def test_the_any_way_papers_rivals_get_the_same_schedule(data, steps):
    sources = f"amaml:{data}_1shot", f"fmaml:{data}_1shot", f"protonet:{data}_1shot_anyway"
    configs = [load_config(source) for source in sources]
    assert {config.train.steps for config in configs} == {steps}
    # ProtoNet has no head to give a rate to.
    assert [config.optimizer.part_rates for config in configs] == [(1e-4,), (1e-4,), ()]


def test_paper_presets_have_the_papers_settings():
    config = load_config("amaml:cars_5shot_mixup_to_cub")
    assert (config.data.name, config.eval.data.name) == ("cars", "cub")
    assert (config.train.ways, config.train.shots, config.eval.ways) == (
        (3, 5, 7, 9),
        (5,),
        (3, 5, 10),
    )
    assert (config.train.steps, config.train.mixup, config.optimizer.learning_rate) == (
        12_000,
        0.5,
        1e-3,
    )
    learner = config.learner
    assert (learner.outputs, learner.inner_rate, learner.semantic_weight) == (30, 0.01, 0.5)
    assert (learner.reduction, learner.reuse_outputs, learner.head_start) == (
        "sum",
        False,
        "learned",
    )
    assert (learner.head_rate_per_way, learner.transductive) == (None, True)


def test_the_manuals_keys_give_the_printed_setting():
    page = (Path(__file__).parents[2] / "docs" / "maml.md").read_text(encoding="utf-8")
    keys = re.findall(r"--config\.(\S+)=(\S+)", page.partition("### The printed setting")[2])
    changes = {key: Typed(value.strip("'")) for key, value in keys}
    config = load_config("amaml:mini_imagenet_1shot", changes)
    learner, optimizer = config.learner, config.optimizer
    assert (learner.reduction, learner.inner_rate, config.train.steps) == ("sum", 0.5, 60_000)
    assert (optimizer.schedule, optimizer.learning_rate, optimizer.parts) == ("constant", 1e-3, ())


def test_every_key_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "configs.md").read_text(encoding="utf-8")
    keys = {key for key in complete() if key.rpartition(".")[0] in SECTIONS}
    assert keys - set(re.findall(r"`([\w.]+)`", page)) == set()


@functools.cache
def numbers_pool():
    labels = np.repeat(np.arange(500), 40)
    return make_pool(np.zeros((len(labels), 1, 1), np.uint8), labels, superclasses=labels // 25)


def structure(settings):
    """What decides whether a training step traces: not the data's name, nor a number's size."""
    keys = {
        "encoder": settings.encoder,
        "learner": settings.learner,
        "features": vars(settings.features),
        "optimizer": settings.optimizer.name,
        "train": vars(settings.train),
    }
    sized = (
        "ways",
        "shots",
        "queries",
        "steps",
        "meta_batch",
        "log_every",
        "init_from",
        "decay_at",
        "stage_sizes",
        "stage_steps",
    )
    return str(
        {
            key: bool(value) if type(value) in (int, float) else value
            for key, value in flattened(keys).items()
            if key.rpartition(".")[2] not in sized
        }
    )


def trace_step(settings, learner, curriculum):
    side = {"omniglot": 28, "glyphs": 28, "cifar10": 32, "cifar100": 32}.get(settings.data.name, 84)
    spec = Spec(input_shape=(side, side, 1 if side == 28 else 3), classes=500)
    optimizer, pool = (
        without_parts(settings.optimizer.build(), settings.train.freeze),
        numbers_pool(),
    )

    def step(examples):
        variables = learner.init(jax.random.key(0), spec)
        zero = np.int32(0)
        state = TrainState(
            seed=np.uint32(0),
            step=zero,
            status=zero,
            variables=variables,
            opt_state=optimizer.init(variables["params"]),
        )
        data = type(pool)(examples=examples, index=pool.index)
        totals = meta_gradient(
            learner, curriculum, curriculum.kinds[-1], parallel.mesh_for(1), 1, state, data
        )
        return apply_update(learner, optimizer, state, totals)[1]

    return jax.eval_shape(
        step, jax.ShapeDtypeStruct((len(pool.examples), *spec.input_shape), np.uint8)
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", presets.shipped_files())
def test_every_preset_builds_and_its_training_step_traces(name):
    traced = set()
    sources = [source for source in presets.shipped_presets() if source.partition(":")[0] == name]
    assert name in sources
    for source in sources:
        config = complete(load_config(source))
        if source != name and "encoder.path" in config:
            config["encoder.path"] = (
                "native"  # Far quicker to trace. The quick start has the other.
            )
        settings = settings_from(config)
        learner = building.build_learner(settings)
        curriculum = building.build_curriculum(settings, make_pool(np.eye(24), np.arange(24) % 6))
        for shape in (*curriculum.source.shapes, *building.validation_shapes(settings)):
            learner.check_way(shape.way)
        tested = building.build_learner(settings, settings.eval_learner)
        for shape in building.evaluation_shapes(settings):
            tested.check_way(shape.way)
        if structure(settings) not in traced:
            traced.add(structure(settings))
            assert trace_step(settings, learner, curriculum)["loss"].shape == (), source


def test_validation_can_do_without_the_unlabelled_examples_of_training():
    def pile(changes):
        settings = settings_from(complete(load_config("bande")) | changes)
        return {(s.unlabelled, s.distractors) for s in building.validation_shapes(settings)}

    assert pile({}) == {(5, 5)}
    assert pile({"val.unlabelled": 2}) == {(2, 5)}
    assert pile({"val.unlabelled": 0}) == {(0, 0)}
