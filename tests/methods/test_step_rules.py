"""ANIL, BOIL, learned step sizes and the shared head, against a NumPy loop."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

import anyway_jax
from anyway_jax import step_rules
from anyway_jax.testing import check_learner
from tests import tiny

KEY = jax.random.key(0)
X, QUERIES = np.random.default_rng(0).normal(size=(2, 6, 4)).astype(np.float32)
LABELS = np.arange(6) % 3
RULES = {
    "anil": step_rules.anil(),
    "boil": step_rules.boil(),
    "meta_sgd": step_rules.meta_sgd(),
    "layer_rates": step_rules.layer_rates(steps=2),
}


class Linear(nn.Module):
    @nn.compact
    def __call__(self, x, *, mask, train):
        return x @ self.param("kernel", nn.initializers.normal(0.5), (4, 5))


def descended(body, kernel, bias, rates):
    """The queries' logits after three steps. `rates(step)` gives the size for each array."""
    for step in range(3):
        error = (softmax(X @ body @ kernel + bias, 1) - np.eye(3)[LABELS]) / len(X)
        slopes = X.T @ error @ kernel.T, (X @ body).T @ error, error.sum(0)
        moves = zip((body, kernel, bias), rates(step), slopes, strict=True)
        body, kernel, bias = (w - rate * slope for w, rate, slope in moves)
    return QUERIES @ body @ kernel + bias


def run(**settings):
    """Random params, the head that the task starts from, and the queries' log-probabilities."""
    settings = {"outputs": 3, "inner_rate": 0.3, "inner_steps": 3, **settings}
    learner, random = anyway_jax.maml(Linear(), **settings), np.random.default_rng(1)
    unadapted = anyway_jax.maml(Linear(), **settings | {"inner_steps": 0})
    variables = learner.init(KEY, anyway_jax.Spec(input_shape=(4,)))
    variables = jax.tree.map(lambda x: x + 0.1 * random.normal(size=x.shape), variables)
    support = anyway_jax.make_support(X, LABELS)

    @jax.jit
    def both(variables):
        task = learner.adapt(variables, KEY, support)
        scores = learner.predict(variables, task, QUERIES).log_probs
        return unadapted.adapt(variables, KEY, support)[0].heads, scores

    return jax.device_get((variables["params"], *both(variables)))


@pytest.mark.parametrize("name", ["anil", "boil", "meta_sgd", "layer_rates"])
def test_a_rule_takes_the_steps_of_its_equation(name):
    params, head, found = run(step_rule=RULES[name])

    def rates(step):
        if name in ("anil", "boil"):
            return (0, 0.3, 0.3) if name == "anil" else (0.3, 0, 0)
        own = params["step_rule"]
        arrays = own["encoder"]["kernel"], own["heads"]["kernel"], own["heads"]["bias"]
        if name == "meta_sgd":
            return 0.3 + arrays[0], 0.3 + arrays[1][0], 0.3 + arrays[2][0]
        return [0.3 + by_step[min(step, 1)] for by_step in arrays]

    logits = descended(params["encoder"]["kernel"], head["kernel"][0], head["bias"][0], rates)
    np.testing.assert_allclose(found, log_softmax(logits, 1), atol=1e-4)


def test_unicorn_starts_every_class_from_one_output(capsys):
    params, _, found = run(outputs=1, temperature=0.5)
    kernel, bias = (np.repeat(params["head"][name], 3, -1) for name in ("kernel", "bias"))
    logits = descended(params["encoder"]["kernel"], kernel, bias, lambda step: [0.3] * 3)
    np.testing.assert_allclose(found, log_softmax(logits / 0.5, 1), atol=1e-4)
    anyway_jax.maml(Linear(), outputs=1).check_way(5)
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("name", RULES)
def test_a_rule_keeps_the_contract_with_any_way_assignments(name):
    learner = anyway_jax.maml(tiny.Tiny(), outputs=7, step_rule=RULES[name])
    check_learner(learner, input_shape=tiny.SHAPE)


def test_learned_step_sizes_get_gradients_but_leave_fixed_weights_alone():
    rule = step_rules.meta_sgd()
    learner = anyway_jax.maml(tiny.Tiny(), outputs=7, step_rule=rule, adapt_batch_norm=False)
    variables = learner.init(KEY, anyway_jax.Spec(input_shape=tiny.SHAPE))
    slopes, _ = jax.jit(jax.grad(learner.loss, has_aux=True))(variables, KEY, tiny.episode())
    own = slopes["params"]["step_rule"]["encoder"]
    assert np.any(own["Dense_0"]["kernel"]) and not np.any(own["BatchNorm_0"]["scale"])
