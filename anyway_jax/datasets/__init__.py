"""From files to arrays grouped by class."""

from anyway_jax.datasets.image_set import ImageSet
from anyway_jax.datasets.loading import QUICK_START, download, load_split, names

__all__ = ["QUICK_START", "ImageSet", "download", "load_split", "names"]
