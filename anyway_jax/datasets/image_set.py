"""One split of a data set, decoded and grouped by class."""

import dataclasses
import hashlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int, Shaped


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
