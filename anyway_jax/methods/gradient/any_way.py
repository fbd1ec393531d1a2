"""The inner loop, loss and prediction of `maml`."""

import dataclasses
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from jaxtyping import Array, Float, PRNGKeyArray

from anyway_jax.clustering.points import require_positive
from anyway_jax.encoders.batch_norm import update_running, with_batch_statistics
from anyway_jax.encoders.calling import (
    blank_padding,
    encode_batch,
    encode_each,
    init_encoder,
    require_company,
)
from anyway_jax.episodes.episode import Episode, Support
from anyway_jax.errors import InputError, require_at_least, require_choice
from anyway_jax.methods import linear
from anyway_jax.methods.gradient import assignments as assigning
from anyway_jax.methods.gradient.inner_loop import StepRule, inner_loop, require_step_rule
from anyway_jax.methods.gradient.semantic_classifier import semantic_loss
from anyway_jax.methods.learner import Aux, Prediction, Spec, Variables
from anyway_jax.methods.scoring import accuracy
from anyway_jax.records import record, static

_HEAD_STARTS = ("learned", "prototypes", "random")


@record
class Adapted:
    """The result of one inner loop.

    Attributes:
        encoder: The adapted encoder's parameters.
        heads: One adapted linear layer per assignment, stacked on the first axis.
        batch_stats: If inductive, the support's statistics, which normalise the queries.
    """

    way: int = static()
    encoder: Any
    heads: linear.Linear
    batch_stats: Any


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class AnyWay:
    """`maml`'s settings, and the functions of its learner."""

    encoder: nn.Module
    outputs: int
    inner_steps: int
    inner_rate: float
    first_order: bool
    assignments: int | None
    reduction: str
    ensemble: str
    ensemble_size: int | None
    transductive: bool
    keep_unused_outputs: bool
    reuse_outputs: bool
    head_rate_per_way: float | None
    head_start: str | None
    prototype_scale: float
    head_std: float | None
    adapt_batch_norm: bool
    inner_tolerance: float | None
    semantic_weight: float
    remat: bool
    step_rule: StepRule | optax.GradientTransformation | None
    temperature: float

    def __post_init__(self) -> None:
        require_step_rule(self.step_rule)
        require_positive(temperature=self.temperature)
        require_choice("reduction", self.reduction, assigning.REDUCTIONS)
        require_choice("ensemble", self.ensemble, assigning.ENSEMBLES)
        require_choice("head_start", self.head_start or "learned", _HEAD_STARTS)
        for name, value in vars(self).items():
            if isinstance(value, int | float):
                counted = name in ("outputs", "assignments", "ensemble_size")
                require_at_least(1 if counted else 0, **{name: value})

    def check_way(self, way: int) -> None:
        if way > self.outputs and not self.reuse_outputs:
            raise InputError(
                f"This MAML has {self.outputs} outputs, too few for {way} ways. Lower the way, or "
                "set the learner's reuse_outputs=True to start several classes from one output."
            )

    def init(self, key: PRNGKeyArray, spec: Spec) -> Variables:
        encoder_key, head_key, semantic_key = jax.random.split(key, 3)
        weights, running, features = init_encoder(self.encoder, encoder_key, spec.input_shape)
        head = linear.init_linear(head_key, features, self.outputs, self.head_std)
        params = {"encoder": weights, "head": head}
        if self.semantic_weight:
            if not spec.classes:
                raise InputError("A semantic loss needs Spec.classes, the training class count.")
            params["semantic"] = linear.init_linear(semantic_key, features, spec.classes)
        if isinstance(self.step_rule, StepRule) and self.step_rule.init:
            heads = jax.tree.map(lambda x: x[None, ..., :1], head)
            params["step_rule"] = self.step_rule.init({"encoder": weights, "heads": heads})
        return {"params": params, "state": {"encoder": running}}

    def adapt(self, variables: Variables, key: PRNGKeyArray, support: Support) -> list[Adapted]:
        count, _ = self._layout(support.way)
        loops = math.ceil((self.ensemble_size or count) / count)
        keys = [key, *(jax.random.fold_in(key, loop) for loop in range(1, loops))]
        return [self._inner_loop(variables, key, support, dropout_key=None) for key in keys]

    def predict(
        self, variables: Variables, task: list[Adapted], queries: Array, mask: Array | None = None
    ) -> Prediction:
        lone = self.transductive and require_company(queries, mask)
        logits = jnp.concatenate(
            [self._logits(variables, one, queries, mask, None) for one in task]
        )
        found = self._vote(logits[: self.ensemble_size], task[0].way)
        return dataclasses.replace(found, rejected=found.rejected | lone)

    def loss(self, variables: Variables, key: PRNGKeyArray, episode: Episode) -> tuple[Array, Aux]:
        support, labels, mask = episode.support, episode.query_labels, episode.query_mask
        support_key, query_key = jax.random.split(jax.random.fold_in(key, 0))
        adapted = self._inner_loop(variables, key, support, support_key)
        logits = self._logits(variables, adapted, episode.queries, mask, query_key)
        loss = self._loss_of(logits, labels, mask, self.reduction)
        metrics = {"accuracy": accuracy(self._vote(logits, support.way), labels, mask)}

        params, running = variables["params"], variables["state"]["encoder"]
        features, moments = encode_batch(
            self.encoder, params["encoder"], running, support.examples, support.mask, support_key
        )
        metrics |= self._support_losses(variables, key, support, features, adapted, support_key)
        if self.semantic_weight:
            query_features, _ = encode_batch(
                self.encoder, params["encoder"], running, episode.queries, mask, query_key
            )
            metrics["semantic_loss"] = semantic_loss(
                params["semantic"],
                features,
                query_features,
                episode,
                steps=self.inner_steps,
                rate=self.inner_rate,
                first_order=self.first_order,
            )
            loss += self.semantic_weight * metrics["semantic_loss"]
        return loss, Aux(metrics=metrics, statistics=jax.lax.stop_gradient(moments))

    def update(self, variables: Variables, statistics: Any, step: Array) -> Variables:
        # These averages let a trained MAML serve as a plain encoder, through `embed`.
        running = update_running(variables["state"]["encoder"], statistics)
        return {**variables, "state": {"encoder": running}}

    def embed(self, variables: Variables, examples: Array) -> Array:
        weights, running = variables["params"]["encoder"], variables["state"]["encoder"]
        return encode_each(self.encoder, weights, running, examples)

    def _layout(self, way: int) -> tuple[int, int]:
        """The number of assignments, and of outputs in each."""
        self.check_way(way)
        if self.keep_unused_outputs:
            return 1, max(way, self.outputs)
        return assigning.count_assignments(self.outputs, way, self.assignments), way

    def _inner_loop(
        self, variables: Variables, key: PRNGKeyArray, support: Support, dropout_key: Array | None
    ) -> Adapted:
        params, running = variables["params"], variables["state"]["encoder"]

        def encode(weights: Any) -> tuple[Array, Any]:
            return encode_batch(
                self.encoder, weights, running, support.examples, support.mask, dropout_key
            )

        def support_loss(weights: dict[str, Any]) -> Array:
            logits = _all_logits(weights["heads"], encode(weights["encoder"])[0])
            return self._loss_of(logits, support.labels, support.mask, self.reduction)

        features = encode(params["encoder"])[0] if self._adds_prototypes(support.way) else None
        heads = self._starting_heads(params["head"], key, support, features)
        weights = inner_loop(
            support_loss,
            {"encoder": params["encoder"], "heads": heads},
            {"encoder": self._encoder_rates(variables), "heads": self._head_rate(support.way)},
            steps=self.inner_steps,
            step_rule=self.step_rule,
            rule_params=params.get("step_rule"),
            first_order=self.first_order,
            tolerance=self.inner_tolerance,
            remat=self.remat,
        )
        batch_stats = None
        if not self.transductive:
            _, moments = encode(weights["encoder"])
            batch_stats = with_batch_statistics(running, moments)
        return Adapted(way=support.way, batch_stats=batch_stats, **weights)

    def _support_losses(
        self,
        variables: Variables,
        key: PRNGKeyArray,
        support: Support,
        features: Array,
        adapted: Adapted,
        dropout_key: Array,
    ) -> dict[str, Array]:
        """One assignment's mean loss on the support, before and after the inner loop."""
        variables, features, adapted = jax.lax.stop_gradient((variables, features, adapted))
        heads = self._starting_heads(variables["params"]["head"], key, support, features)
        running, labels, mask = variables["state"]["encoder"], support.labels, support.mask
        moved, _ = encode_batch(
            self.encoder, adapted.encoder, running, support.examples, mask, dropout_key
        )
        logits = {
            "support_loss_before": _all_logits(heads, features),
            "support_loss_after": _all_logits(adapted.heads, moved),
        }
        return {name: self._loss_of(one, labels, mask, "mean") for name, one in logits.items()}

    def _starting_heads(
        self, head: linear.Linear, key: PRNGKeyArray, support: Support, features: Any
    ) -> linear.Linear:
        """`features` are the un-adapted support's, which only a start from prototypes reads."""
        heads = self._assigned_heads(head, key, support.way)
        if not self._adds_prototypes(support.way):
            return heads
        width = heads["bias"].shape[1]
        start = linear.prototype_linear(features, support.labels, support.mask, width)
        scale = self.prototype_scale * self._adds_prototypes(self._real_way(support))
        return jax.tree.map(lambda w, p: w + scale * p[None], heads, start)

    def _adds_prototypes(self, way: Any) -> Any:
        """A single output starts all classes alike by design, which is UNICORN-MAML."""
        if self.head_start is None and self.outputs > 1:
            return way > self.outputs
        return self.head_start == "prototypes"

    def _real_way(self, support: Support) -> Any:
        return support.way

    def _assigned_heads(self, head: linear.Linear, key: PRNGKeyArray, way: int) -> linear.Linear:
        count, width = self._layout(way)
        outputs = self.outputs
        if self.head_start == "random":
            key, head_key = jax.random.split(key)
            outputs = count * width
            head = linear.init_linear(head_key, len(head["kernel"]), outputs, self.head_std)
        columns = assigning.draw_assignments(key, outputs, width, count)
        return jax.vmap(linear.select_outputs, in_axes=(None, 0))(head, columns)

    def _loss_of(self, logits: Array, labels: Array, mask: Array, reduction: str) -> Array:
        return assigning.any_way_loss(logits, labels, mask, reduction)

    def _vote(self, logits: Array, way: int) -> Prediction:
        return assigning.ensemble_prediction(logits, way, self.ensemble)

    def _head_rate(self, way: int) -> float:
        if self.head_rate_per_way is None:
            return self.inner_rate
        averaged_over = self._layout(way)[0] if self.reduction == "mean" else 1
        return self.head_rate_per_way * way * averaged_over

    def _encoder_rates(self, variables: Variables) -> Any:
        if self.adapt_batch_norm:
            return self.inner_rate
        norms = {path[:-1] for path in traverse_util.flatten_dict(variables["state"]["encoder"])}
        return traverse_util.path_aware_map(
            lambda path, _: 0.0 if path[:-1] in norms else self.inner_rate,
            variables["params"]["encoder"],
        )

    def _logits(
        self,
        variables: Variables,
        adapted: Adapted,
        queries: Array,
        mask: Array | None,
        dropout_key: Array | None,
    ) -> Float[Array, "assignments queries outputs"]:
        if self.transductive:
            running = variables["state"]["encoder"]
            features, _ = encode_batch(
                self.encoder, adapted.encoder, running, queries, mask, dropout_key
            )
        else:
            features = encode_each(
                self.encoder, adapted.encoder, adapted.batch_stats, blank_padding(queries, mask)
            )
        return _all_logits(adapted.heads, features) / self.temperature


def _all_logits(heads: linear.Linear, features: Array) -> Float[Array, "assignments n outputs"]:
    return jax.vmap(linear.apply_linear, in_axes=(0, None))(heads, features)
