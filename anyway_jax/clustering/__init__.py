"""Nonparametric clustering of plain `[n, d]` arrays, with any share of labels.

The functions work under `jit`, `vmap` and `grad`. A label of -1 means unlabelled; in a mask, True
means real and False means padding.
"""

from anyway_jax.clustering.algorithm import creation_threshold
from anyway_jax.clustering.chinese_restaurant import crp
from anyway_jax.clustering.clusters import (
    Clusters,
    Prior,
    assign,
    cluster_logits,
    with_enough_capacity,
)
from anyway_jax.clustering.dpmeans import dp_means
from anyway_jax.clustering.means import class_means

__all__ = [
    "Clusters",
    "Prior",
    "assign",
    "class_means",
    "cluster_logits",
    "creation_threshold",
    "crp",
    "dp_means",
    "with_enough_capacity",
]
