"""LoRA, and tuning the last blocks alone."""

import chex
import jax
import numpy as np
import pytest
import safetensors.numpy
from flax.traverse_util import flatten_dict

import anyway_jax as aj
from anyway_jax.runs.config import complete, settings_from
from tests import tiny
from tests.encoders.passes import KEY, in_testing, in_training, initial, shapes_of
from tests.encoders.pytorch_reference import NETWORKS
from tests.encoders.tiny_networks import write_dinov2, write_resnet

SHAPE = (12, 12, 3)
IMAGES = np.random.default_rng(0).random((3, *SHAPE), np.float32)
SPEC = aj.Spec(input_shape=tiny.SHAPE)


def network(folder=NETWORKS / "registers", **settings):
    return aj.pretrained(source=str(folder), image_size=12, **settings)


def start(encoder):
    return jax.jit(lambda key: initial(encoder, SHAPE, key))(KEY)


def features(encoder, params, running):
    return jax.jit(in_testing, static_argnums=0)(encoder, params, running, IMAGES)


def with_random_terms(params):
    random = np.random.default_rng(0)
    return jax.tree.map(lambda x: np.float32(random.normal(0, 0.3, x.shape)), params)


def test_lora_starts_as_the_published_network_and_leaves_all_of_it_frozen():
    plain, adapted = network(NETWORKS / "siglip"), network(NETWORKS / "siglip", lora_rank=2)
    (_, published), (params, running) = start(plain), start(adapted)
    assert running.keys() == {"frozen"}
    chex.assert_trees_all_equal(running, published)
    assert {path: x.shape for path, x in flatten_dict(params, sep="/").items()} == {
        f"lora/block{block}/{projection}/{name}": shape
        for block in range(3)
        for projection in ("query", "value")
        for name, shape in {"down": (8, 2), "up": (2, 8)}.items()
    }
    np.testing.assert_array_equal(features(adapted, params, running), features(plain, {}, running))


def test_lora_adds_the_product_of_its_factors_to_the_queries_and_values(tmp_path):
    adapted = network(write_dinov2(tmp_path, depth=3, patch=4), lora_rank=2, last_blocks=2)
    params, running = start(adapted)
    params = with_random_terms(params)
    found = features(adapted, params, running)
    tensors = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    for block in (1, 2):
        for name, term in params["lora"].pop(f"block{block}").items():
            change = (term["down"] @ term["up"]).T
            tensors[f"encoder.layer.{block}.attention.attention.{name}.weight"] += change
    assert params == {"lora": {}}
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    merged = network(tmp_path)
    np.testing.assert_allclose(found, features(merged, *start(merged)), atol=1e-4)


def test_the_last_blocks_are_tuned_with_what_follows_them_and_the_rest_is_frozen():
    plain, tuned = (
        network(NETWORKS / "clip"),
        network(NETWORKS / "clip", frozen=False, last_blocks=1),
    )
    (_, published), (params, running) = start(plain), start(tuned)
    below, above = running["frozen"]["params"], params["network"]
    assert above.keys() == {"block2", "norm", "projection"} and not above.keys() & below.keys()
    chex.assert_trees_all_equal(below | above, published["frozen"]["params"])
    found, expected = features(tuned, params, running), features(plain, {}, published)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_only_a_resnets_last_stages_learn_and_move_their_statistics(tmp_path):
    plain, tuned = network(write_resnet(tmp_path)), network(tmp_path, frozen=False, last_blocks=1)
    params, running = start(tuned)
    _, moments = jax.eval_shape(lambda: in_training(tuned, params, running, IMAGES, None))
    norms = {f"norm_1_0_{layer}" for layer in (0, 1, 2, "skip")}
    assert moments.keys() == {"network"}
    assert moments["network"].keys() == running["network"].keys() == norms
    assert params["network"].keys() == norms | {name.replace("norm", "conv") for name in norms}
    found, expected = features(tuned, params, running), features(plain, *start(plain))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def flops(function, *arguments):
    return jax.jit(function).lower(*arguments).cost_analysis()["flops"]


@pytest.mark.parametrize("way", [{"lora_rank": 2}, {"frozen": False}])
def test_frozen_blocks_cost_no_backward_pass(tmp_path, way):
    def backward(depth, last_blocks):
        folder = write_dinov2(tmp_path / f"{depth}", depth=depth, patch=4)
        encoder = network(folder, last_blocks=last_blocks, **way)

        def loss(params, running, x):
            return (in_training(encoder, params, running, x, None)[0] ** 2).sum()

        arguments = *shapes_of(encoder, SHAPE), IMAGES
        return flops(jax.value_and_grad(loss), *arguments) - flops(loss, *arguments)

    assert backward(2, 2) == backward(4, 2) < backward(4, None) / 2


def test_mamls_inner_loop_adapts_lora_and_does_the_same_behind_fixed_blocks():
    encoder, episode = network(lora_rank=2, last_blocks=1), tiny.episode()
    whole, split = (aj.maml(encoder, outputs=3, inner_steps=1, fixed_blocks=n) for n in (0, 2))
    variables = jax.jit(whole.init, static_argnums=1)(KEY, SPEC)

    def answers(learner):
        def run(variables, episode):
            task = learner.adapt(variables, KEY, episode.support)
            return task, learner.predict(variables, task, episode.queries).log_probs

        return jax.jit(run)(variables, episode)

    (task,), expected = answers(whole)
    assert all(np.abs(term["up"]).max() > 0 for term in task.encoder["lora"]["block2"].values())
    np.testing.assert_allclose(answers(split)[1], expected, atol=1e-5)


@pytest.mark.parametrize("blocks", [1, 2])
@pytest.mark.parametrize("kind", ["resnet", "transformer"])
def test_the_two_parts_of_a_split_network_make_the_whole(tmp_path, kind, blocks):
    folder = (
        write_resnet(tmp_path) if kind == "resnet" else write_dinov2(tmp_path, depth=2, patch=4)
    )
    encoder = aj.Features(network(folder, frozen=False, last_blocks=2), pool="mean")

    @jax.jit
    def both(key):
        variables, (first, rest) = initial(encoder, SHAPE, key), encoder.split(blocks)
        parts = in_testing(rest, *variables, in_testing(first, *variables, IMAGES))
        return parts, in_testing(encoder, *variables, IMAGES)

    np.testing.assert_allclose(*both(KEY), atol=1e-6)


@pytest.mark.slow
def test_a_run_trains_the_low_rank_terms_alone(tiny_data, tmp_path, monkeypatch):
    keys = {"source": str(NETWORKS / "siglip"), "image_size": 8, "lora_rank": 2, "last_blocks": 1}
    config = tiny.config(
        tiny_data,
        encoder={"name": "pretrained", **keys},
        learner__name="protonet",
        train__steps=2,
        train__meta_batch=1,
    )
    monkeypatch.setattr("anyway_jax.runs.training.is_fine_tuning", lambda config: False)
    aj.train(config, tmp_path)  # The untrained start does not compete, so step 2 is kept.
    model = aj.load(tmp_path)
    fresh = jax.jit(model.learner.init, static_argnums=1)(KEY, SPEC)
    chex.assert_trees_all_equal(model.variables["state"], fresh["state"])
    terms = model.variables["params"]["encoder"]["lora"]["block2"]
    # Each of Adam's first updates moves a weight by about the rate.
    assert [np.abs(term["up"]).max() for term in terms.values()] == pytest.approx([2e-3] * 2, 0.1)


def test_loras_rate_is_limited_unless_the_config_names_one():
    def rates(**optimizer):
        keys = {"encoder": {"name": "pretrained", "lora_rank": 8}, "optimizer": optimizer}
        return settings_from(complete(keys)).optimizer.part_rates

    assert rates() == pytest.approx((1e-3,))
    assert rates(learning_rate=0.1) == pytest.approx((1e-3,))
    assert rates(learning_rate=1e-4) == (1e-4,)
    assert rates(parts="encoder", part_rates=0.01) == (0.01,)
    assert rates(pretrained_rate=None) == ()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lora_rank": -1}, "lora_rank must be at least 0"),
        ({"lora_rank": 9}, "lora_rank must be at most 8"),
        ({"lora_rank": 2, "frozen": False}, "not both"),
        ({"last_blocks": 2}, "is frozen. Also set lora_rank"),
        ({"lora_rank": 2, "last_blocks": 0}, "last_blocks must be at least 1"),
        ({"lora_rank": 2, "last_blocks": 4}, "at most 3, the number of this network's blocks"),
    ],
)
def test_bad_settings_are_explained(settings, message):
    with pytest.raises(aj.InputError, match=message):
        network(**settings)


def test_what_a_resnet_cannot_do_is_explained(tmp_path):
    with pytest.raises(aj.InputError, match=r"a ResNet does not have.*last_blocks=1"):
        network(write_resnet(tmp_path), lora_rank=2)
    with pytest.raises(aj.InputError, match="at most 2, the number of this network's stages"):
        network(tmp_path, frozen=False, last_blocks=3)
    with pytest.raises(aj.InputError, match="has 2 blocks, so 3 cannot be fixed"):
        aj.maml(network(tmp_path), fixed_blocks=3)
