"""MAML (Finn et al., 2017) for a fixed way, or for any way (Lee et al., 2024)."""

import functools
from dataclasses import replace

import flax.linen as nn
import optax

from anyway_jax.errors import require_at_least
from anyway_jax.methods.gradient.any_way import AnyWay
from anyway_jax.methods.gradient.fixed_stem import behind_fixed_blocks
from anyway_jax.methods.gradient.inner_loop import StepRule
from anyway_jax.methods.gradient.padded_ways import can_pad_ways, padded
from anyway_jax.methods.learner import Learner, built_in


@built_in
def maml(
    encoder: nn.Module,
    *,
    outputs: int = 30,
    inner_steps: int = 1,
    inner_rate: float = 0.5,
    first_order: bool = False,
    assignments: int | None = None,
    reduction: str = "mean",
    ensemble: str = "logits",
    ensemble_size: int | None = None,
    transductive: bool = False,
    keep_unused_outputs: bool = False,
    reuse_outputs: bool = True,
    head_rate_per_way: float | None = None,
    head_start: str | None = None,
    prototype_scale: float = 1.0,
    head_std: float | None = None,
    adapt_batch_norm: bool = True,
    inner_tolerance: float | None = None,
    semantic_weight: float = 0.0,
    remat: bool = False,
    fixed_blocks: int = 0,
    step_rule: StepRule | optax.GradientTransformation | None = None,
    temperature: float = 1.0,
) -> Learner:
    """Model-agnostic meta-learning with one head for any number of classes.

    An N-way task deals the head's O outputs into J = ⌊O/N⌋ disjoint assignments. All share one
    encoder pass, are adapted together, and vote at test time. Fixed-way MAML is the case
    `outputs=N, assignments=1`.

    Args:
        encoder: Any Flax module, such as `Conv4()`.
        outputs: O, the head's width. At 1, every class starts from the same output, which is
            UNICORN-MAML (Ye and Chao, 2022).
        inner_steps: Gradient steps on the support set.
        inner_rate: Their step size.
        first_order: Drops second derivatives from the meta-gradient.
        assignments: An upper limit on J.
        reduction: "mean" or "sum" of the assignments' losses. The paper sums, which multiplies
            the encoder's inner step by up to J.
        ensemble: How the assignments vote: "logits", "softmax" or "max".
        ensemble_size: How many vote; J by default. Above J, the inner loop is repeated from the
            meta-parameters with fresh assignments.
        transductive: Normalises queries by their own batch statistics, as published, and so
            refuses a lone query. If False, by the support's, so each query is scored alone.
        keep_unused_outputs: Uses one assignment, and leaves the other O − N outputs in its
            softmax. A query that one of them wins is rejected.
        reuse_outputs: Allows N > O by starting several classes from one output.
        head_rate_per_way: If set, each assignment's head takes steps of this times N on its own
            loss, so that a class's step does not shrink as the way grows.
        head_start: "learned"; "prototypes", which adds ProtoNet's classifier to the learned head
            (Proto-MAML); or "random", a new head for every task. None is "learned", and
            "prototypes" where there are more classes than outputs to start them from.
        prototype_scale: The weight of that ProtoNet classifier.
        head_std: Draws heads from a normal distribution, instead of PyTorch's default.
        adapt_batch_norm: Whether the inner loop changes batch norm's scale and bias.
        inner_tolerance: Ends the inner loop once a step changes the loss by less than this.
        semantic_weight: λ, the weight of the auxiliary classifier of the training classes.
        remat: Saves memory in long inner loops by recomputing their steps.
        fixed_blocks: The inner loop leaves this many of the first blocks alone, and they use their
            stored batch statistics. For a pre-trained encoder: it makes tests several times faster.
        step_rule: What takes the place of the plain gradient step: a `StepRule`, which gets the
            step sizes that the settings above give, or an Optax optimizer, which has its own.
        temperature: Divides the queries' logits. The inner loop does not see it.

    Examples:
        A 2-way task on 30 outputs, where 15 assignments adapt and vote:

        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import MLP, Spec, make_support, maml
        >>> key, learner = jax.random.key(0), maml(MLP(hidden=()), outputs=30, inner_steps=3)
        >>> variables = learner.init(key, Spec(input_shape=(2,)))
        >>> task = jax.jit(learner.adapt)(variables, key, make_support(np.eye(2), [0, 1]))
        >>> queries = np.array([[0.1, 0.9], [0.8, 0.0]])
        >>> jax.jit(learner.predict)(variables, task, queries).log_probs.argmax(1).tolist()
        [1, 0]
    """
    settings = dict(locals())
    del settings["encoder"], settings["fixed_blocks"]
    require_at_least(0, fixed_blocks=fixed_blocks)
    if fixed_blocks:
        return behind_fixed_blocks(functools.partial(maml, **settings), encoder, fixed_blocks)
    method = AnyWay(encoder=encoder, **settings)
    learner = Learner(
        init=method.init,
        adapt=method.adapt,
        predict=method.predict,
        loss=method.loss,
        update=method.update,
        embed=method.embed,
        transductive=transductive,
        check_way=method.check_way,
    )
    if not can_pad_ways(method):
        return learner
    return replace(learner, padded=functools.cache(functools.partial(padded, method, learner)))
