"""One split of a data set, decoded and grouped by class, and what is made of such splits."""

import dataclasses
import hashlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int, Shaped

from anyway_jax.errors import InputError
from anyway_jax.progress import notice


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ImageSet:
    """The images of one split, on the host.

    Attributes:
        name: The data set's name.
        split: "train", "val" or "test".
        images: Class 0's images, then class 1's, and so on. May be memory-mapped. They are uint8
            pixels [images, height, width, colours], or from `arrays` also floats of any shape.
        class_sizes: The number of images in each class.
        class_names: Each class's name.
        superclass_ids: Each class's index in `superclass_names`, or None without super-classes.
        superclass_names: The alphabets, scripts or categories that occur in this split.
        fingerprint: A digest of the images, their classes, the split and the preprocessing. It
            does not depend on where the files lie, or on whether they are in an archive.
        grouping: A digest of the super-classes if they come from a table, and else empty. The
            fingerprint leaves those out, since they matter only to episodes that use them.
        mixture: If several data sets were joined, the number of classes from each in turn.
    """

    name: str
    split: str
    images: Shaped[np.ndarray, " images *shape"]
    class_sizes: Int[np.ndarray, " classes"]
    class_names: tuple[str, ...]
    superclass_ids: Int[np.ndarray, " classes"] | None = None
    superclass_names: tuple[str, ...] = ()
    fingerprint: str
    grouping: str = ""
    mixture: tuple[int, ...] = ()

    @property
    def labels(self) -> Int[np.ndarray, " images"]:
        """Each image's class."""
        return np.repeat(np.arange(len(self.class_sizes), dtype=np.int32), self.class_sizes)


def joined(parts: Sequence[ImageSet], *, split: str = "", mixture: str = "") -> ImageSet:
    """Parts that share no class as one, in memory and without super-classes.

    They are either the splits of a data set, or the data sets of the named mixture.
    """
    return ImageSet(
        name=mixture or parts[0].name,
        split=split or parts[0].split,
        mixture=tuple(len(part.class_sizes) for part in parts if mixture),
        images=np.concatenate([part.images for part in parts]),
        class_sizes=np.concatenate([part.class_sizes for part in parts]),
        class_names=tuple(name for part in parts for name in part.class_names),
        fingerprint=joined_fingerprint([part.fingerprint for part in parts]),
    )


def joined_fingerprint(parts: Sequence[str]) -> str:
    """The fingerprint of what these parts make together."""
    digest = hashlib.sha256("".join(parts).encode()).hexdigest()
    return digest[: len(parts[0])] if len(parts) > 1 else parts[0]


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
