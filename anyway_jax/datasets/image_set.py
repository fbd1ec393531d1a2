"""One split of a data set, decoded and grouped by class."""

import dataclasses
import hashlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int, UInt8


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ImageSet:
    """The images of one split, on the host.

    Attributes:
        name: The data set's name.
        split: "train", "val" or "test".
        images: Class 0's images, then class 1's, and so on. May be memory-mapped.
        class_sizes: The number of images in each class.
        class_names: Each class's name.
        superclass_ids: Each class's index in `superclass_names`, or None without super-classes.
        superclass_names: The alphabets, scripts or categories that occur in this split.
        fingerprint: A digest of the images, their classes, the split and the preprocessing. It
            does not depend on where the files lie, or on whether they are in an archive.
    """

    name: str
    split: str
    images: UInt8[np.ndarray, "images height width channels"]
    class_sizes: Int[np.ndarray, " classes"]
    class_names: tuple[str, ...]
    superclass_ids: Int[np.ndarray, " classes"] | None = None
    superclass_names: tuple[str, ...] = ()
    fingerprint: str

    @property
    def labels(self) -> Int[np.ndarray, " images"]:
        """Each image's class."""
        return np.repeat(np.arange(len(self.class_sizes), dtype=np.int32), self.class_sizes)


def joined(parts: Sequence[ImageSet]) -> ImageSet:
    """Splits that share no class as one split, "all", in memory and without super-classes."""
    digest = hashlib.sha256("".join(part.fingerprint for part in parts).encode()).hexdigest()
    return ImageSet(
        name=parts[0].name,
        split="all",
        images=np.concatenate([part.images for part in parts]),
        class_sizes=np.concatenate([part.class_sizes for part in parts]),
        class_names=tuple(name for part in parts for name in part.class_names),
        fingerprint=digest[: len(parts[0].fingerprint)],
    )
