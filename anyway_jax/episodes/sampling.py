"""The episode sampler: draw examples, then mix and augment them."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from anyway_jax import augmentations
from anyway_jax.augmentations import Augmentation
from anyway_jax.episodes.drawing import draw_episode, draw_rows
from anyway_jax.episodes.episode import Episode, as_float, map_examples
from anyway_jax.episodes.pool import ClassIndex, Pool
from anyway_jax.episodes.shape import EpisodeShape, require_whole_numbers
from anyway_jax.errors import InputError, require_at_least

Draft = tuple[Episode, ...]
"""An episode and, under mixup, its partner, with their examples as they are stored."""

_ROWS, _PARTNER, _RATIO, _AUGMENT = range(4)


def sample_episode(
    key: PRNGKeyArray,
    pool: Pool,
    *,
    way: int,
    shot: int,
    queries: int,
    unlabelled: int = 0,
    distractors: int = 0,
    subclasses: int = 0,
    balanced: bool = True,
    mixup: float = 0.0,
    crop: int = 0,
    flip: bool = False,
    warp: float = 0.0,
    mirror: bool = False,
    augment: Augmentation | None = None,
    imbalance: float = 0.0,
) -> Episode:
    """Draws one episode. Pure, jitted, and usable under `jit` and `vmap`.

    Classes get their labels at random, and no example appears twice.

    Args:
        key: Decides the episode.
        pool: From `make_pool`.
        way: The number of classes.
        shot: Labelled examples per class.
        queries: Queries per class.
        unlabelled: Unlabelled examples per class and per distractor class.
        distractors: Further classes that appear only among the unlabelled examples.
        subclasses: If positive, the labels are super-classes, and this many classes are drawn
            from each. `shot`, `queries` and `unlabelled` count per drawn class.
        balanced: If False, the `way * subclasses` classes are drawn from the super-classes
            pooled, at least one from each, so the shots are unequal.
        mixup: If positive, the episode is blended with a second one at a ratio drawn from
            Beta(mixup, mixup).
        crop: Shifts each image by up to this many pixels.
        flip: Mirrors half of the images.
        warp: Rotates, scales, shears and shifts each image by up to this share; 0.1 is mild.
        mirror: Mirrors half of the episodes as a whole, and gives their classes the id -1. Where
            left and right matter, as in writing, that doubles the classes; `flip` merges them.
        augment: Applied last: a part from `anyway_jax.augmentations`, or a function of your own.
        imbalance: If positive, the classes share the `way * queries` queries unequally, by a draw
            from the Dirichlet distribution of this concentration; 2 is usual. A class may get none,
            and none gets more than the pool's smallest class could spare.

    Raises:
        InputError: If the pool has too few classes, or a class too few examples.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import make_pool, sample_episode
        >>> pool = make_pool(np.eye(30), np.arange(30) // 10)
        >>> episode = sample_episode(jax.random.key(0), pool, way=3, shot=4, queries=2)
        >>> episode.support.examples.shape, episode.query_labels.tolist()
        ((12, 30), [0, 0, 1, 1, 2, 2])
    """
    shape = EpisodeShape(
        way=way,
        shot=shot,
        queries=queries,
        unlabelled=unlabelled,
        distractors=distractors,
        subclasses=subclasses,
        balanced=balanced,
        imbalance=imbalance,
    )
    changes = Augmenting(
        mixup=mixup, crop=crop, flip=flip, warp=warp, mirror=mirror, augment=augment
    )
    changes.require_suits(shape)
    return _sample(key, pool, shape, changes)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _sample(key: PRNGKeyArray, pool: Pool, shape: EpisodeShape, changes: "Augmenting") -> Episode:
    return changes.finish(key, changes.draft(key, draw_episode, pool, shape))


def rows_of(key: PRNGKeyArray, index: ClassIndex, shape: EpisodeShape) -> Episode:
    """The row numbers of the episode that `sample_episode` draws with this key."""
    return draw_rows(jax.random.fold_in(key, _ROWS), index, shape)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Augmenting:
    """What is done to an episode once it is drawn. See `sample_episode`."""

    mixup: float = 0.0
    crop: int = 0
    flip: bool = False
    warp: float = 0.0
    mirror: bool = False
    augment: Augmentation | None = None

    def __post_init__(self) -> None:
        require_whole_numbers(self)
        require_at_least(0, mixup=self.mixup, crop=self.crop)
        augmentations.warp(self.warp)  # Checks its strength.

    def require_suits(self, shape: EpisodeShape) -> None:
        """Refuses a change that such episodes cannot take."""
        for name in ("mixup", "mirror"):
            if shape.batch and getattr(self, name):
                raise InputError(f"{name} applies to episodes, not to plain batches. Unset one.")
        if self.mixup and not shape.balanced:
            raise InputError("Mixup blends examples label by label, so it needs balanced=True.")
        if self.mixup and shape.imbalance:
            raise InputError("Mixup blends queries label by label, so it needs imbalance=0.")

    def draft(
        self, key: PRNGKeyArray, draw: Callable[..., Episode], pool: Pool, shape: EpisodeShape
    ) -> Draft:
        """Draws what `finish` needs."""
        streams = (_ROWS, _PARTNER) if self.mixup else (_ROWS,)
        drawn = tuple(draw(jax.random.fold_in(key, stream), pool, shape) for stream in streams)
        # A plain batch has the way of all the pool's classes.
        if not isinstance(drawn[0], Episode) or not (
            shape.batch or drawn[0].support.way == shape.way
        ):
            raise InputError(f"A source's draw must return an Episode of its {shape} shape.")
        return drawn

    def finish(self, key: PRNGKeyArray, draft: Draft) -> Episode:
        """Scales pixels to [0, 1], mixes, mirrors, and then changes each image on its own."""
        episode, *partner = (map_examples(as_float, episode) for episode in draft)
        if partner:
            ratio_key = jax.random.fold_in(key, _RATIO)
            ratio = jax.random.beta(ratio_key, self.mixup, self.mixup, dtype=jnp.float32)
            episode = mix(episode, partner[0], ratio)
        key = jax.random.fold_in(key, _AUGMENT)
        if self.mirror:
            episode = _mirror(jax.random.fold_in(key, 3), episode)
        keys = iter(jax.random.split(key, 3))
        return map_examples(lambda images: self._change(next(keys), images), episode)

    def _change(self, key: PRNGKeyArray, images: Array) -> Array:
        crop_key, flip_key = jax.random.split(key)
        if self.crop:
            images = augmentations.shift(self.crop)(crop_key, images)
        if self.flip:
            images = augmentations.flip()(flip_key, images)
        if self.warp:
            images = augmentations.warp(self.warp)(jax.random.fold_in(key, 2), images)
        if self.augment:
            images = augmentations.chain(self.augment)(jax.random.fold_in(key, 3), images)
        return images


def _mirror(key: PRNGKeyArray, episode: Episode) -> Episode:
    """Mirrors all of an episode's images, half of the time.

    The mirror image of a class is no class of the data set, so its id is -1.
    """
    if episode.queries.ndim != 4:
        raise InputError(f"Mirrors need [n, height, width, channels], not {episode.queries.shape}.")
    mirrored = jax.random.bernoulli(key)
    return replace(
        map_examples(lambda images: jnp.where(mirrored, images[:, :, ::-1], images), episode),
        class_ids=jnp.where(mirrored, -1, episode.class_ids),
        partner_ids=jnp.where(mirrored, -1, episode.partner_ids),
    )


def mix(episode: Episode, partner: Episode, ratio: Float[Array, ""]) -> Episode:
    """Mixup across tasks: label i becomes the blend of both episodes' class i.

    Numeric labels stay hard. The two class ids and the ratio are the soft semantic target.
    """

    def blend(ours: Array, theirs: Array) -> Array:
        return ratio * ours + (1 - ratio) * theirs

    support = replace(
        episode.support,
        examples=blend(episode.support.examples, partner.support.examples),
        unlabelled=blend(episode.support.unlabelled, partner.support.unlabelled),
    )
    return replace(
        episode,
        support=support,
        queries=blend(episode.queries, partner.queries),
        partner_ids=partner.class_ids,
        mix_ratio=ratio,
    )
