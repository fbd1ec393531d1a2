"""Leaving classes out, such as those that have too few images for an episode."""

import dataclasses

import numpy as np

from anyway_jax.datasets.image_set import ImageSet, joined_fingerprint
from anyway_jax.errors import InputError
from anyway_jax.progress import notice


def without_small_classes(images: ImageSet, least: int) -> ImageSet:
    """The classes that have at least so many images. If any is left out, they are in memory."""
    kept, source = images.class_sizes >= least, f"the {images.split} split of {images.name}"
    if kept.all():
        return images
    if not kept.any():
        raise InputError(
            f"data.min_images is {least}, but the largest class in {source} has "
            f"{images.class_sizes.max()} images. Lower it."
        )
    names = np.array(images.class_names, object)
    listed = ", ".join(map(repr, names[~kept][:5])) + (", and more" if np.sum(~kept) > 5 else "")
    notice(
        f"Note: leaving out {np.sum(~kept)} of the {len(kept)} classes in {source}, which have "
        f"fewer than {least} images: {listed}."
    )
    return with_classes(images, kept)


def with_classes(images: ImageSet, kept: np.ndarray) -> ImageSet:
    """The classes whose flag is set, in memory."""
    names = np.array(images.class_names, object)
    groups, group_names = images.superclass_ids, images.superclass_names
    if groups is not None:
        present, groups = np.unique(groups[kept], return_inverse=True)
        group_names = tuple(group_names[one] for one in present)
    parts = np.split(kept, np.cumsum(images.mixture)[:-1]) if images.mixture else []
    return dataclasses.replace(
        images,
        images=images.images[kept[images.labels]],
        class_sizes=images.class_sizes[kept],
        class_names=tuple(names[kept]),
        superclass_ids=groups,
        superclass_names=group_names,
        fingerprint=joined_fingerprint([images.fingerprint, *names[~kept]]),
        mixture=tuple(int(part.sum()) for part in parts if part.any()),
    )
