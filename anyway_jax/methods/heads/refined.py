"""Moving prototypes towards the unlabelled examples that clearly belong to them.

The constants were chosen on the validation classes of mini-ImageNet and Cars.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from anyway_jax.chunks import scan_chunks
from anyway_jax.clustering.points import evenly_spaced, require_count, require_positive
from anyway_jax.encoders.calling import blank_padding
from anyway_jax.encoders.features import unit
from anyway_jax.episodes.episode import Support
from anyway_jax.errors import InputError, require_choice
from anyway_jax.methods.heads.angular import Prototypes, loss_of
from anyway_jax.methods.heads.lda import SHRINKAGE, lda_head
from anyway_jax.methods.heads.looks import looks_head
from anyway_jax.methods.learner import Learner, Variables, grown

_SHARPNESS = 30.0
_DEVIATIONS = 6.0
_NO_TRUST, _FULL_TRUST = 0.5, 0.7
_SAMPLE_ROWS, _SAMPLE_COLUMNS, _STAND_INS = 2000, 32, 8
_ROWS_AT_ONCE = 2048
_STEPS = 2.0**24


def refined_head(
    head: Learner | None = None, *, centre: bool = True, passes: int = 2, worth: float = 5.0
) -> Learner:
    """Lets unlabelled examples move a head's prototypes, even if most are of other classes.

    As in `soft_kmeans_head`, each unlabelled example is shared among the prototypes and one more
    choice, "none of them". Nothing here needs training, and three guards keep other classes out:

    1. An example is of one class at most, so all but its largest cosine with the prototypes are
       cosines with a wrong class. Let u be their median. "None" counts as a cosine of u plus six
       standard deviations, and the shares are a softmax of 30 cos / (1 − u).
    2. The examples that a prototype draws must be like its labelled ones. With a their mean cosine
       with those, and b that among themselves, the trust t rises from 0 to 1 as (a − u) / (b − u)
       goes from 0.5 to 0.7. A tight group of another class has a low a and a high b.
    3. Shares that add up to m count as t w m / (w + m) labelled examples, so never more than w.

    The shares and the trust are constants to the gradient.

    Examples:
        Each class has one noisy label. Unlabelled examples bring it nearer to the true centre:

        >>> import jax, numpy as np, anyway_jax as aj
        >>> random = np.random.default_rng(0)
        >>> centres = random.normal(size=(8, 64))
        >>> draws = np.float32(centres + 0.7 * random.normal(size=(21, 8, 64)))
        >>> support = aj.make_support(draws[0, :4], range(4), unlabelled=draws[1:].reshape(-1, 64))
        >>> def least_cosine(head):
        ...     key = jax.random.key(0)
        ...     task = head.adapt(head.init(key, aj.Spec(input_shape=(64,))), key, support)
        ...     return float((task.view(np.float32(centres[:4])) * task.means).sum(1).min())
        >>> least_cosine(aj.lda_head()) < 0.85 < 0.95 < least_cosine(aj.refined_head())
        True

    Args:
        head: `lda_head(...)` or `looks_head(...)`. None is `lda_head()`.
        centre: Whether to subtract the mean of all examples, labelled or not, from every unit
            embedding. That is done only with unlabelled examples, and two classes or more.
        passes: How often the shares are found and the prototypes moved.
        worth: w.
    """
    require_count(1, passes=passes)
    require_positive(worth=worth)
    base = lda_head() if head is None else head
    if not isinstance(base, Learner):
        raise InputError(f"head must be lda_head(...) or looks_head(...), but is {head!r}.")
    start: Callable[..., Any] = base.adapt

    def adapt(variables: Variables, key: PRNGKeyArray, support: Support, **more: Any) -> Prototypes:
        task = start(variables, key, support, **more)
        if not isinstance(task, Prototypes):
            raise InputError(
                "refined_head takes lda_head(...) or looks_head(...). To refine by distance, "
                "use soft_kmeans_head or bande_head."
            )
        if not len(support.unlabelled):
            return task
        # Two programs, so that heads with as many slots share the larger one.
        task, totals, pile = _in_view(task, support, centre)
        means, adopted = _refine(totals, pile, support.unlabelled_mask, worth, passes)
        return replace(task, means=means, adopted=adopted)

    again = functools.partial(refined_head, centre=centre, passes=passes, worth=worth)
    return Learner(
        init=base.init,
        adapt=adapt,
        predict=base.predict,
        loss=loss_of(adapt, base.predict),
        grow=(lambda: again(grown(base))) if base.grow else None,
    )


def refined_by_name(
    *,
    base: str = "lda",
    shrinkage: float | None = SHRINKAGE,
    scale: float = 10.0,
    centre: bool = True,
    passes: int = 2,
    worth: float = 5.0,
) -> Learner:
    """`refined_head` for a config, which names the head inside it: "lda" or "looks"."""
    require_choice("base", base, ("lda", "looks"))
    if base == "looks" and shrinkage != SHRINKAGE:
        raise InputError("shrinkage has no effect with base=looks. Unset one of them.")
    head = lda_head(shrinkage=shrinkage, scale=scale) if base == "lda" else looks_head(scale=scale)
    return refined_head(head, centre=centre, passes=passes, worth=worth)


@jax.jit
def _in_view(
    task: Prototypes, support: Support, centre: bool
) -> tuple[Prototypes, tuple[Array, Array], Array]:
    """The task with its new centre, its labelled totals, and the unlabelled examples in view."""
    examples = blank_padding(support.examples, support.mask)
    pile = blank_padding(support.unlabelled, support.unlabelled_mask)
    total = jnp.sum(unit(examples), 0) + jnp.sum(unit(pile), 0)
    mean = total / jnp.maximum(jnp.sum(support.mask) + jnp.sum(support.unlabelled_mask), 1)
    # The mean of one class would take that class's own direction away.
    several = jnp.any(task.mask & (task.labels != task.labels[jnp.argmax(task.mask)]))
    centres = centre & several & jnp.any(support.unlabelled_mask)
    task = replace(task, centre=jnp.where(centres, mean, 0))
    return task, task.totals(examples), task.view(pile)


@functools.partial(jax.jit, static_argnames="passes")
def _refine(
    totals: tuple[Float[Array, "slots d"], Float[Array, " slots"]],
    pile: Float[Array, "n d"],
    mask: Bool[Array, " n"],
    worth: Array | float,
    passes: int,
) -> tuple[Float[Array, "slots d"], Float[Array, " slots"]]:
    """The moved prototypes, and how many labels' worth of the pile each has taken in."""
    sums, counts = totals

    def one_pass(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        means = jax.lax.stop_gradient(state[0])
        usual, none = _wrong_class_cosines(means, counts > 0, jax.lax.stop_gradient(pile), mask)
        drawn, mass, squares = _draw(means, counts > 0, pile, mask, none, _SHARPNESS / (1 - usual))
        among = (jnp.sum(drawn**2, 1) - squares) / jnp.maximum(mass**2 - squares, 1e-6)
        across = jnp.sum(sums * drawn, 1) / jnp.maximum(counts * mass, 1e-9)
        likeness = jax.lax.stop_gradient((across - usual) / jnp.maximum(among - usual, 1e-6))
        trust = jnp.clip((likeness - _NO_TRUST) / (_FULL_TRUST - _NO_TRUST), 0, 1)
        weights = trust * worth / (worth + mass)
        return unit(sums + weights[:, None] * drawn), weights * mass

    return jax.lax.fori_loop(0, passes, one_pass, (unit(sums), jnp.zeros_like(counts)))


def _wrong_class_cosines(
    means: Array, used: Array, pile: Array, mask: Array
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """An example's usual cosine with a class that is not its own, and one that is hardly reached.

    With fewer than three prototypes, some of the pile's own examples stand in for them.
    """
    rows, real = evenly_spaced(mask, _SAMPLE_ROWS)
    picks, picked = evenly_spaced(real, _STAND_INS)
    sample, enough = pile[rows], jnp.sum(used) >= 3
    columns = jnp.concatenate([used & enough, picked & ~enough])
    cosines = sample @ jnp.concatenate([means, sample[picks]]).T
    best = jnp.argmax(jnp.where(columns[None], cosines, -jnp.inf), 1)
    wrong = real[:, None] & columns[None] & (jnp.arange(len(columns))[None] != best[:, None])
    some, kept = evenly_spaced(columns, _SAMPLE_COLUMNS)
    shares = jnp.array([0.16, 0.5], cosines.dtype)  # A standard deviation apart, if normal.
    low, usual = _cosine_quantile(cosines[:, some], wrong[:, some] & kept[None], shares)
    usual = jnp.minimum(usual, 1 - 1e-6)
    runner_up = _cosine_quantile(jnp.max(jnp.where(wrong, cosines, -1), 1), real, 0.9)
    none = jnp.maximum(usual + _DEVIATIONS * (usual - low), runner_up)
    none = jnp.minimum(none, 1 - (1 - usual) / 4)  # Half the usual distance is always near.
    return jnp.where(jnp.any(wrong), usual, 0.0), jnp.where(jnp.any(wrong), none, 0.75)


def _draw(
    means: Array, used: Array, pile: Array, mask: Array, none: Array, sharpness: Array
) -> tuple[Float[Array, "slots d"], Float[Array, " slots"], Float[Array, " slots"]]:
    """Each prototype's sums: of its shares times the examples, of its shares, and their squares."""

    def add(sums: tuple[Array, ...], chunk: tuple[Array, Array]) -> tuple[tuple[Array, ...], None]:
        rows, real = chunk
        cosines = jnp.where(used[None] & real[:, None], rows @ means.T, -jnp.inf)
        top = jnp.maximum(jnp.max(cosines, 1, keepdims=True), none)
        odds = jnp.exp(sharpness * (cosines - top))
        shares = odds / (jnp.sum(odds, 1, keepdims=True) + jnp.exp(sharpness * (none - top)))
        shares = jax.lax.stop_gradient(shares)
        terms = shares.T @ rows, jnp.sum(shares, 0), jnp.sum(shares**2, 0)
        return jax.tree.map(jnp.add, sums, terms), None

    zeros = jnp.zeros_like(means[:, 0])
    return scan_chunks(add, (jnp.zeros_like(means), zeros, zeros), (pile, mask), _ROWS_AT_ONCE)[0]


def _cosine_quantile(values: Array, mask: Array, shares: float | Array) -> Array:
    """Quantiles of the real entries, which lie within ±4. Without any, the result is arbitrary."""
    # On a CPU, XLA sorts integers several times as fast as floats.
    steps = (jnp.where(mask, values, 8) * _STEPS).astype(jnp.int32).ravel()
    ordered = jax.lax.sort(steps, is_stable=False)
    place = shares * jnp.maximum(jnp.sum(mask) - 1, 0)
    below, above = (ordered[end(place).astype(jnp.int32)] for end in (jnp.floor, jnp.ceil))
    return ((below + place % 1 * (above - below)) / _STEPS).astype(values.dtype)
