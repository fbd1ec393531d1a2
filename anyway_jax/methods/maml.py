"""Any-way MAML (Lee et al., 2024), of which MAML (Finn et al., 2017) is the case of one way.

A task deals the head's outputs to its classes several times over (`draw_assignments`), descends
the sum of those assignments' losses (`any_way_loss`, equation 1), and lets them `vote`. In `maml`,
`fine_tune` is the inner loop of the paper's Algorithm 1, and `loss` is its outer one.
"""

import functools
import math
from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from anyway_jax.clustering.points import require_positive
from anyway_jax.encoders.calling import init_encoder
from anyway_jax.episodes.episode import Episode, Support
from anyway_jax.errors import InputError, require_at_least, require_choice
from anyway_jax.methods import maml_variants as variants
from anyway_jax.methods.inner_loop import StepRule, inner_loop, require_step_rule
from anyway_jax.methods.learner import Aux, Learner, Prediction, Spec, Variables
from anyway_jax.methods.network import Body, Linear, apply_linear, dropout_keys, init_linear
from anyway_jax.methods.origins import built_in
from anyway_jax.methods.scoring import ABSENT, accuracy, cross_entropy, largest
from anyway_jax.methods.semantics import with_semantic_classifier
from anyway_jax.records import record


@record
class Assignments:
    """The paper's S. It has room for the most assignments and classes that its task may have.

    Attributes:
        outputs: Row j is s_j: for each class, the output of the head that stands for it.
        rows: Which rows are among the task's J.
        columns: Which columns are among its N.
    """

    outputs: Int[Array, "count width"]
    rows: Bool[Array, " count"]
    columns: Bool[Array, " width"]


@record
class Task:
    """A network for one task, before its inner loop or after it.

    Attributes:
        encoder: The encoder's weights.
        heads: A linear layer for each assignment, stacked on the first axis.
        statistics: If inductive, those of the support, which normalise the queries.
        assignments: The outputs that the heads started from.
        classes: Which of the support's classes are not padding.
    """

    encoder: Any
    heads: Linear
    statistics: Any
    assignments: Assignments
    classes: Bool[Array, " way"]


def count_assignments(outputs: int, way: int, limit: int | None = None) -> int:
    """J = ⌊O/N⌋, at least 1 and at most `limit`."""
    return min(max(outputs // way, 1), limit or outputs)


def draw_assignments(
    key: PRNGKeyArray, outputs: int, way: Any, room: tuple[int, int]
) -> Assignments:
    """Shuffles the O outputs and cuts them into J lists of N, in arrays of the shape `room`.

    With more classes than outputs, the outputs are dealt again, so their use differs by one at
    most. Label equivalence is what allows one output to start two classes.
    """
    rows, columns = jnp.arange(room[0]), jnp.arange(room[1])
    places = (way * rows[:, None] + columns[None]) % outputs
    return Assignments(
        outputs=jax.random.permutation(key, outputs)[places],
        rows=rows < jnp.maximum(outputs // way, 1),
        columns=columns < way,
    )


def assigned_logits(
    task: Task, features: Float[Array, "n features"], temperature: float = 1.0
) -> Float[Array, "count n width"]:
    """S_j(g(f(x))) for every j. Each head holds only the outputs of its s_j."""
    logits = jax.vmap(apply_linear, in_axes=(0, None))(task.heads, features)
    return jnp.where(task.assignments.columns[None, None], logits / temperature, ABSENT)


def any_way_loss(
    logits: Float[Array, "count n width"],
    labels: Int[Array, " n"],
    mask: Bool[Array, " n"],
    assignments: Assignments,
) -> Float[Array, ""]:
    """Equation 1: L_a = Σ_j L(S_j(g(f(x))), y). Each assignment has a softmax of its own."""
    losses = jax.vmap(cross_entropy, in_axes=(0, None, None))(logits, labels, mask)
    return jnp.sum(losses, where=assignments.rows)


def vote(
    logits: Float[Array, "count queries width"],
    voters: Bool[Array, " count"],
    classes: Bool[Array, " way"],
    ensemble: str,
) -> Prediction:
    """Combines the assignments as in the paper's Table 5.

    Logits are averaged where the paper sums them: the winner is the same, and the probabilities
    do not sharpen with the ensemble's size. A query that an output of no class wins is rejected.
    """
    voting = voters[:, None, None]
    if ensemble == "softmax":
        scores = jax.nn.logsumexp(jnp.where(voting, jax.nn.log_softmax(logits), ABSENT), axis=0)
    elif ensemble == "max":
        scores = largest(jnp.where(voting, logits, ABSENT), 0)
    else:
        scores = jnp.mean(logits, axis=0, where=voting)
    winner, unused = jnp.argmax(scores, 1), jnp.arange(scores.shape[1]) >= classes.sum()
    return Prediction(
        log_probs=jax.nn.log_softmax(jnp.where(unused[None], ABSENT, scores)[:, : len(classes)]),
        unknown=jnp.sum(jax.nn.softmax(scores), 1, where=unused[None]),
        rejected=unused[winner],
        cluster=winner,
        overflow=jnp.array(False),
    )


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
    _require_sound(settings)
    if fixed_blocks:
        del settings["encoder"], settings["fixed_blocks"]
        return variants.behind_fixed_blocks(
            functools.partial(maml, **settings), encoder, fixed_blocks
        )

    body = Body(encoder, transductive)
    start_heads = variants.head_starter(head_start, outputs, prototype_scale, head_std)
    rates = variants.inner_rates(inner_rate, head_rate_per_way, adapt_batch_norm)
    descend = functools.partial(inner_loop, steps=inner_steps, first_order=first_order)

    def check_way(way: int) -> None:
        if way > outputs and not reuse_outputs:
            raise InputError(
                f"This MAML has {outputs} outputs, too few for {way} ways. Lower the way, or "
                "set the learner's reuse_outputs=True to start several classes from one output."
            )

    def count(way: int) -> int:
        return 1 if keep_unused_outputs else count_assignments(outputs, way, assignments)

    def divisor(task: Task) -> Any:
        return task.assignments.rows.sum() if reduction == "mean" else 1

    def init(key: PRNGKeyArray, spec: Spec) -> Variables:
        encoder_key, head_key, _ = jax.random.split(key, 3)
        weights, running, features = init_encoder(encoder, encoder_key, spec.input_shape)
        params = {"encoder": weights, "head": init_linear(head_key, features, outputs, head_std)}
        if isinstance(step_rule, StepRule) and step_rule.init:
            heads = jax.tree.map(lambda x: x[None, ..., :1], params["head"])
            params["step_rule"] = step_rule.init({"encoder": weights, "heads": heads})
        return {"params": params, "state": {"encoder": running}}

    def start(variables: Variables, key: PRNGKeyArray, support: Support, dropout: Any) -> Task:
        """θ, with the head's outputs dealt to this task's classes."""
        check_way(support.way)
        params, narrowest = variables["params"], outputs if keep_unused_outputs else 0
        room = count(support.least_way or support.way), max(support.way, narrowest)
        dealt = draw_assignments(key, outputs, jnp.maximum(support.real_way, narrowest), room)

        def features() -> Array:
            return body.encode(
                variables, params["encoder"], support.examples, support.mask, dropout
            )[0]

        heads = start_heads(params["head"], key, dealt.outputs, support, features)
        classes = jnp.arange(support.way) < support.real_way
        return Task(
            encoder=params["encoder"],
            heads=heads,
            statistics=None,
            assignments=dealt,
            classes=classes,
        )

    def support_loss(
        variables: Variables, task: Task, support: Support, dropout: Any
    ) -> tuple[Array, Any]:
        """Equation 1 on the support, and the moments of that batch."""
        labels, mask = support.labels, support.mask
        features, moments = body.encode(variables, task.encoder, support.examples, mask, dropout)
        return any_way_loss(
            assigned_logits(task, features), labels, mask, task.assignments
        ), moments

    def fine_tune(variables: Variables, task: Task, support: Support, dropout: Any) -> Task:
        """From θ to θ̂, by descending the support's loss."""

        def inner_loss(weights: dict[str, Any]) -> Array:
            value, _ = support_loss(variables, replace(task, **weights), support, dropout)
            return value / divisor(task)

        weights = descend(
            inner_loss,
            {"encoder": task.encoder, "heads": task.heads},
            rates(variables, support.real_way, divisor(task)),
            step_rule=step_rule,
            rule_params=variables["params"].get("step_rule"),
            tolerance=inner_tolerance,
            remat=remat,
        )
        statistics = body.statistics(variables, weights["encoder"], support, dropout)
        return replace(task, **weights, statistics=statistics)

    def query_logits(
        variables: Variables, task: Task, queries: Array, mask: Array | None, dropout: Any
    ) -> Array:
        features = body.encode_queries(
            variables, task.encoder, task.statistics, queries, mask, dropout
        )
        return assigned_logits(task, features, temperature)

    def loss(variables: Variables, key: PRNGKeyArray, episode: Episode) -> tuple[Array, Aux]:
        """Equation 1 on the queries, under θ̂."""
        support, labels, mask = episode.support, episode.query_labels, episode.query_mask
        support_key, query_key = dropout_keys(key)
        before = start(variables, key, support, support_key)
        task = fine_tune(variables, before, support, support_key)
        logits = query_logits(variables, task, episode.queries, mask, query_key)
        value = any_way_loss(logits, labels, mask, task.assignments) / divisor(task)

        voters = task.assignments.rows
        (first, moments), (last, _) = (
            support_loss(*jax.lax.stop_gradient((variables, one, support)), support_key)
            for one in (before, task)
        )
        metrics = {
            "accuracy": accuracy(vote(logits, voters, task.classes, ensemble), labels, mask),
            "support_loss_before": first / voters.sum(),
            "support_loss_after": last / voters.sum(),
        }
        return value, Aux(metrics=metrics, statistics=moments)

    def adapt(variables: Variables, key: PRNGKeyArray, support: Support) -> list[Task]:
        """One inner loop, or as many as give `ensemble_size` assignments."""
        loops = math.ceil((ensemble_size or 1) / count(support.way))
        keys = [key, *(jax.random.fold_in(key, loop) for loop in range(1, loops))]
        return [
            fine_tune(variables, start(variables, one, support, None), support, None)
            for one in keys
        ]

    def predict(
        variables: Variables, tasks: list[Task], queries: Array, mask: Array | None = None
    ) -> Prediction:
        lone = body.is_lone(queries, mask)
        logits = jnp.concatenate(
            [query_logits(variables, one, queries, mask, None) for one in tasks]
        )
        voters = jnp.concatenate([task.assignments.rows for task in tasks])
        voters &= jnp.cumsum(voters) <= (ensemble_size or len(voters))
        found = vote(logits, voters, tasks[0].classes, ensemble)
        return replace(found, rejected=found.rejected | lone)

    learner = Learner(
        init=init,
        adapt=adapt,
        predict=predict,
        loss=loss,
        update=body.update,
        embed=body.embed,
        transductive=transductive,
        check_way=check_way,
    )
    return with_semantic_classifier(
        learner, body, weight=semantic_weight, descend=functools.partial(descend, rates=inner_rate)
    )


def _require_sound(settings: dict[str, Any]) -> None:
    require_step_rule(settings["step_rule"])
    require_positive(temperature=settings["temperature"])
    require_choice("reduction", settings["reduction"], ("mean", "sum"))
    require_choice("ensemble", settings["ensemble"], ("logits", "softmax", "max"))
    for name, value in settings.items():
        if isinstance(value, int | float):
            counted = name in ("outputs", "assignments", "ensemble_size")
            require_at_least(1 if counted else 0, **{name: value})
