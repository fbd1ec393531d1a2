"""The few-shot graph network (Garcia and Bruna, 2018), with labels padded to 200 classes.

    python -m anyway_jax.main --config=configs/graph_network.py  # a quick start, offline
    anyway-jax train --config=graph_network:omniglot --workdir=runs/graph_network_omniglot
    anyway-jax train --config=graph_network:omniglot_20way  # starts from that run

The omniglot preset needs an accelerator; 99.2% is published at 5 ways and 1 shot, without padding.
omniglot_short runs on a CPU. docs/results.md has our measurements.
"""

from ml_collections import ConfigDict

from anyway_jax.configs import _baselines as baselines
from anyway_jax.configs import bande as paper
from anyway_jax.runs.presets import Piece, Presets


def new_output(way: int) -> Piece:
    """A graph's cost grows with the square of the way, so an update has about 100 graphs."""
    return {
        "learner.output_only": True,
        "train.meta_batch": max(100 // max(way, 1), 1),
        "val.episodes": 20,
    }


GRAPH: Piece = {
    "learner": {"name": "graph_network", "outputs": 200},
    "encoder.name": "leaky_conv",
    "train.queries": 1,
    "eval.queries": 1,
}
SHORT: Piece = {
    **baselines.short_run(600),
    "learner.edge_width": 32,
    "encoder.channels": 32,
    "train.meta_batch": 2,
}
PUBLISHED: Piece = {
    "train": {"steps": 100_000, "meta_batch": 60},  # The authors' 300 graphs, five to an episode.
    "optimizer": {"schedule": "steps", "decay_every": 10_000},
}

FIRST = baselines.recipes((GRAPH,), SHORT, PUBLISHED)
PRESETS = Presets(
    recipes={
        **FIRST,
        "omniglot_20way": baselines.retrained("graph_network", FIRST["omniglot"], new_output),
        "mini_imagenet_shot_sweep": (*FIRST["omniglot"], baselines.MINI_SHOT_SWEEP),
    },
    changes={
        "way_sweep": paper.WAY_SWEEP,
        "discovery": paper.DISCOVERY,
        "small": baselines.small(4, {"learner.edge_width": 32, "optimizer.schedule": "cosine"}),
    },
)


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return PRESETS.config(preset)
