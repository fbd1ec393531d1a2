import jax
import numpy as np
import pytest

from anyway_jax import InputError
from anyway_jax.training.optimizers import Optimizer, without_parts

PARAMS = {
    "encoder": {"a": np.ones(2, np.float32), "ab": np.ones(2, np.float32)},
    "head": np.ones(2, np.float32),
}


@pytest.mark.parametrize(
    ("settings", "shares"),
    [
        (
            {"schedule": "steps", "decay_at": (4000,), "decay_every": 2000},
            {0: 1, 2000: 1, 3999: 1, 4000: 0.5, 5999: 0.5, 6000: 0.25},
        ),
        ({"schedule": "steps", "decay_at": (6, 12), "decay_factor": 0.2}, {5: 1, 6: 0.2, 99: 0.04}),
        ({"schedule": "linear", "decay_steps": 10}, {0: 1, 4: 0.6, 20: 0}),
        ({"schedule": "cosine", "decay_steps": 10, "warmup_steps": 3}, {0: 0.25, 5: 0.5, 10: 0}),
    ],
)
def test_schedules(settings, shares):
    optimizer = Optimizer(learning_rate=2.0, **settings)
    assert {step: float(optimizer.rate(step)) / 2 for step in shares} == pytest.approx(
        shares, abs=1e-6
    )


def test_rmsprop_has_its_epsilon_outside_the_root():
    rule = Optimizer(name="rmsprop", learning_rate=1.0).build()
    slope = np.array([1e-7], np.float32)
    updates, _ = rule.update(slope, rule.init(slope), slope)
    assert float(updates[0]) == pytest.approx(-1e-7 / (0.1**0.5 * 1e-7 + 1e-10), rel=1e-4)


def test_frozen_parts_do_not_move_even_under_weight_decay():
    rule = without_parts(Optimizer(weight_decay=0.1).build(), ("encoder/a", "head"))
    updates, _ = rule.update(PARAMS, rule.init(PARAMS), PARAMS)
    assert not np.any(updates["encoder"]["a"]) and not np.any(updates["head"])
    assert np.all(updates["encoder"]["ab"])
    with pytest.raises(InputError, match=r"train\.freeze 'encodr'\. Did you mean encoder"):
        without_parts(Optimizer().build(), ("encodr",)).init(PARAMS)


def test_each_part_has_its_own_rate_on_the_shared_schedule():
    parts = {"parts": ("encoder", "encoder/ab", "head"), "part_rates": (0.1, 0.2, 0.3)}
    rule = Optimizer(name="sgd", learning_rate=1.0, warmup_steps=1, **parts).build()
    rule = without_parts(rule, ("head",))
    params = PARAMS | {"other": np.ones(2, np.float32)}
    updates, _ = rule.update(params, rule.init(params), params)
    found = [-2 * float(leaf[0]) for leaf in jax.tree.leaves(updates)]
    assert found == pytest.approx([0.1, 0.2, 0, 1])
    with pytest.raises(InputError, match=r"optimizer\.parts 'haed'\. Did you mean head"):
        Optimizer(parts=("haed",), part_rates=(1.0,)).build().init(PARAMS)
    with pytest.raises(InputError, match="one rate for each name"):
        Optimizer(parts=("head",))


def test_adamw_shrinks_matrices_apart_from_the_gradient():
    params = {"kernel": np.full((2, 2), 3, np.float32), "bias": np.full(2, 3, np.float32)}
    rule = Optimizer(name="adamw", learning_rate=0.1, weight_decay=0.5).build()
    updates, _ = rule.update(jax.tree.map(np.negative, params), rule.init(params), params)
    np.testing.assert_allclose(updates["bias"], 0.1, rtol=1e-4)
    np.testing.assert_allclose(updates["kernel"], 0.1 - 0.1 * 0.5 * 3, rtol=1e-4)
