"""The nearest class mean by angle: Meta-Baseline (Chen et al.) and SimpleShot (Wang et al.)."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from anyway_jax.clustering.means import class_means
from anyway_jax.encoders.features import unit
from anyway_jax.episodes.episode import Support
from anyway_jax.errors import require_choice
from anyway_jax.methods.heads.from_logits import supervised_head
from anyway_jax.methods.heads.prototypes import Params, Positive, initial_params
from anyway_jax.methods.learner import Learner
from anyway_jax.methods.metric import metric_learner, settings_as
from anyway_jax.methods.origins import built_in

FORMS = ("meta-baseline", "simpleshot")


@built_in
def cosine_head(
    *, scale: float = 10.0, learn_scale: bool = True, form: str = "meta-baseline"
) -> Learner:
    """A class's logit is τ cos(h, μ), where μ is the mean of its embeddings.

    Unlabelled examples are ignored.

    Args:
        scale: τ. It sets the loss and the probabilities, but not which class wins.
        learn_scale: Whether the optimizer trains it.
        form: "meta-baseline" is the formula above. "simpleshot" scales each embedding to length 1
            first, and the logit is −τ‖h − μ‖² / 2. At one shot the two agree.

    Examples:
        Only the direction counts. The query is nearer to class 0, but points towards class 1:

        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import Spec, cosine_head, make_support
        >>> key, head = jax.random.key(0), cosine_head()
        >>> variables = head.init(key, Spec(input_shape=(2,)))
        >>> task = head.adapt(variables, key, make_support([[1.0, 0.0], [0.0, 9.0]], [0, 1]))
        >>> jax.jit(head.predict)(variables, task, np.array([[0.5, 1.0]])).cluster.tolist()
        [1]
    """
    require_choice("form", form, FORMS)
    tau = Positive("scale", scale, learn_scale)

    def logits(params: Params, support: Support, queries: Array) -> Array:
        examples = unit(support.examples) if form == "simpleshot" else support.examples
        means, _ = class_means(examples, support.labels, support.mask, way=support.way)
        if form == "simpleshot":
            similarity = unit(queries) @ means.T - jnp.sum(means**2, 1)[None] / 2
        else:
            similarity = unit(queries) @ unit(means).T
        return tau.read(params) * similarity

    return supervised_head(logits, initial_params(tau))


@settings_as(cosine_head)
def cosine(encoder: nn.Module, **settings: Any) -> Learner:
    """An encoder, and then `cosine_head(**settings)`.

    Both forms gain from `Features(encoder, centre=True)`.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import MLP, Spec, cosine, make_support
        >>> key, learner = jax.random.key(0), cosine(MLP(hidden=()))
        >>> variables = learner.init(key, Spec(input_shape=(2,)))
        >>> task = jax.jit(learner.adapt)(variables, key, make_support(np.eye(2), [0, 1]))
        >>> queries = np.array([[0.1, 0.9], [0.8, 0.0]])
        >>> jax.jit(learner.predict)(variables, task, queries).log_probs.argmax(1).tolist()
        [1, 0]
    """
    return metric_learner(encoder, cosine_head(**settings))
