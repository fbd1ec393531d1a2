"""Where training episodes come from."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from anyway_jax.episodes.drawing import draw_episode
from anyway_jax.episodes.episode import Episode
from anyway_jax.episodes.pool import Pool
from anyway_jax.episodes.shape import EpisodeShape
from anyway_jax.errors import InputError, require_at_least


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class EpisodeSource:
    """The shapes of episode that training needs, and a function from a key to an episode.

    The functions run inside the compiled update. Each shape compiles once, so vary a size by
    masking the rows of a padded episode, and not by more shapes.

    Attributes:
        shapes: The way, and the most examples, of each kind of episode.
        draw: `(key, pool, shape) -> Episode`, for each task of an update.
        choose: `key -> position in shapes`, once for each update. By default, all are as likely.
        trim: `(key, episode, shape) -> episode` masks rows alike in all the tasks of an update. It
            gets the key that `choose` got.
        only_picks: Whether `draw` only picks rows of `pool.examples`, and never looks into them.
            Data too large for a device can then stay on the host.

    Examples:
        Each support example but the first of its class is left out half of the time:

        >>> from dataclasses import replace
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import EpisodeShape, EpisodeSource, make_pool, sample_episode
        >>> def draw(key, pool, shape):
        ...     key, mask_key = jax.random.split(key)
        ...     episode = sample_episode(key, pool, way=3, shot=4, queries=2)
        ...     mask = jax.random.bernoulli(mask_key, shape=(12,)) | (np.arange(12) % 4 == 0)
        ...     return replace(episode, support=replace(episode.support, mask=mask))
        >>> shape = EpisodeShape(way=3, shot=4, queries=2)
        >>> source = EpisodeSource(shapes=[shape], draw=draw, only_picks=True)
        >>> pool = make_pool(np.eye(30), np.arange(30) // 10)
        >>> mask = source.draw(jax.random.key(0), pool, shape).support.mask
        >>> mask.tolist()[::4], bool(mask.all())
        ([True, True, True], False)
    """

    shapes: Sequence[EpisodeShape]
    draw: Callable[[PRNGKeyArray, Pool, EpisodeShape], Episode]
    choose: Callable[[PRNGKeyArray], Array] | None = None
    trim: Callable[[PRNGKeyArray, Episode, EpisodeShape], Episode] | None = None
    only_picks: bool = False

    def __post_init__(self) -> None:
        shapes = self.shapes if isinstance(self.shapes, Sequence) else ()
        if not shapes or not all(isinstance(shape, EpisodeShape) for shape in shapes):
            raise InputError(f"shapes must be a list of EpisodeShape, but is {self.shapes!r}.")


def uniform_source(
    shape: EpisodeShape, ways: Sequence[int], shots: Sequence[int], unlabelled_chance: float = 1.0
) -> EpisodeSource:
    """Episodes, super-class episodes or plain batches, at a way and a shot drawn for each update.

    Each way has its own shape. Shots between the same two powers of two share one, padded to the
    largest of them, so shots 1 to 16 cost five compilations per way and not sixteen.

    Args:
        shape: An episode's make-up, apart from its way and shot.
        ways: Drawn uniformly. Repeat one to draw it more often.
        shots: Drawn likewise, and independently.
        unlabelled_chance: The chance that an update's episodes have their unlabelled examples.
    """
    require_at_least(1, way=min(ways, default=0), shot=min(shots, default=0))
    if not 0 < unlabelled_chance <= 1:
        raise InputError(
            f"unlabelled_chance must be above 0 and at most 1, not {unlabelled_chance}. "
            "For no unlabelled examples, set unlabelled=0."
        )
    bare = dataclasses.replace(shape, unlabelled=0, distractors=0)
    room = {(shot - 1).bit_length(): shot for shot in sorted(shots)}
    choices = [
        (dataclasses.replace(kind, way=way, shot=room[(shot - 1).bit_length()]), shot)
        for kind in ((shape,) if unlabelled_chance == 1 else (shape, bare))
        for way in ways
        for shot in shots
    ]
    shapes, per_kind = tuple(dict.fromkeys(one for one, _ in choices)), len(ways) * len(shots)

    def position_and_shot(key: PRNGKeyArray) -> Array:
        choice = jax.random.bits(key, dtype=jnp.uint32) % per_kind
        if unlabelled_chance < 1:
            kept = jax.random.uniform(jax.random.fold_in(key, 1), dtype=jnp.float32)
            choice = jnp.where(kept < unlabelled_chance, choice, choice + per_kind)
        return jnp.array([(shapes.index(one), shot) for one, shot in choices])[choice]

    def cut_to_shot(key: PRNGKeyArray, episode: Episode, padded: EpisodeShape) -> Episode:
        if all(shot == padded.shot for one, shot in choices if one == padded):
            return episode
        mask = jnp.arange(len(episode.support.mask)) % padded.shot < position_and_shot(key)[1]
        return dataclasses.replace(episode, support=dataclasses.replace(episode.support, mask=mask))

    return EpisodeSource(
        shapes=shapes,
        draw=draw_episode,
        choose=lambda key: position_and_shot(key)[0],
        trim=cut_to_shot if len(room) < len(set(shots)) else None,
        only_picks=True,
    )
