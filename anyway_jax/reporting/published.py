"""The papers' figures, each with the method and protocol that it is for.

A figure matches on the method, the encoder, the data, the share of labels, and the ways and shots
of training and test. The optimizer, its schedule, step sizes and the number of queries are free.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from anyway_jax.reporting.comparison import Cell

Conditions = Mapping[str, Any]
"""Config keys, and a condition's fields as `test.<field>`. A callable value is a predicate."""


@dataclasses.dataclass(frozen=True)
class Published:
    """A published accuracy or NMI, from 0 to 1."""

    value: float
    source: str
    conditions: Conditions


_NOT_IN_THE_PAPERS = (
    *("pretrain.learner.name", "learner.fixed_blocks", "learner.head"),
    *("source.name", "step_rule.name"),
    *(f"train.{key}" for key in ("resized_crop", "jitter", "augment", "stage_sizes")),
    *(f"features.{key}" for key in ("pool", "unit_cells", "centre", "whiten", "length", "mirror")),
    "features.frozen_statistics",
)
_USUAL: Conditions = {
    "encoder.name": "conv4",
    "encoder.channels": 64,
    "encoder.blocks": 4,
    "encoder.strided": False,
    "encoder.pool": "flatten",
    "data.image_size": None,
    "data.split_by": "class",
    "train.init_from": None,
    "train.labelled_fraction": 1.0,
    "train.unlabelled_chance": 1.0,
    "train.balanced": True,
    "test.split": "test",
    "test.protocol": "episodic",
    **dict.fromkeys(("train.mixup", "train.warp", "train.crop", "train.flip", "train.mirror"), 0),
    **dict.fromkeys(("train.subclasses", "test.subclasses"), 0),
    **dict.fromkeys(("train.imbalance", "test.imbalance"), lambda value: not value),
    **dict.fromkeys(("train.unlabelled", "test.unlabelled", "test.distractors"), 0),
    "encoder.growth": lambda value: value in (None, 1),
    **dict.fromkeys(_NOT_IN_THE_PAPERS, lambda value: not value),
    **dict.fromkeys(("learner.semantic_weight", "learner.cumulative"), lambda value: not value),
}
_FEWER_LABELS: Conditions = {"train.labelled_fraction": 0.4, "train.unlabelled": 5}
_SEMI: Conditions = {**_FEWER_LABELS, "test.unlabelled": 5, "test.distractors": 5}
_BANDE: Conditions = {
    "learner.name": "bande",
    "learner.clustering": "hard-soft",
    "learner.threshold": None,
    "learner.unlabelled_variance": bool,
}
_PROTONET: Conditions = {"learner.name": "protonet", "learner.temperature": 2.0}
_MAML: Conditions = {
    "learner.name": "maml",
    "learner.head_start": "learned",
    "learner.transductive": True,
    "learner.first_order": False,
    "learner.keep_unused_outputs": False,
    "learner.ensemble": "logits",
    "learner.ensemble_size": None,
}


PURITY = {10: 0.97, 100: 0.76, 200: 0.63}
"""By the number of classes, beside the NMI in the BANDE paper's Table 3."""


def published_for(cell: Cell) -> Published | None:
    """The figure that a paper gives for this cell's method and protocol, if any."""
    facts = dict(cell.variant.config)
    facts |= {f"learner.{key}": value for key, value in cell.rows[0]["settings"].items()}
    facts |= {f"test.{key}": value for key, value in dataclasses.asdict(cell.condition).items()}

    def holds(key: str, wanted: Any) -> bool:
        return wanted(facts.get(key)) if callable(wanted) else facts.get(key) == wanted

    for figure in _figures():
        if all(holds(*condition) for condition in {**_USUAL, **figure.conditions}.items()):
            return figure
    return None


def best_published(source: str = "", **test: Any) -> Published | None:
    """The best figure of any method in a test, from the tables whose name begins with `source`."""
    wanted = {"test.protocol": "episodic", "test.unlabelled": 0, "test.subclasses": 0}
    wanted |= {f"test.{key}": value for key, value in test.items()}
    found = [
        figure
        for figure in _figures()
        if figure.source.startswith(source)
        and wanted.items() <= {**_USUAL, **figure.conditions}.items()
    ]
    return max(found, key=lambda figure: figure.value, default=None)


def _figures() -> Iterator[Published]:
    papers = (_accumulation, _bande_paper, _any_way_paper, _any_way_protonet, _semantic_maml)
    return itertools.chain.from_iterable(figures() for figures in papers)


def _anything(value: Any) -> bool:
    return True


def _task(data: str, way: int, shot: int) -> dict[str, Any]:
    trained = {"data.name": data, "train.ways": (way,), "train.shots": (shot,)}
    return trained | {"test.dataset": data, "test.way": way, "test.shot": shot}


def _accumulation() -> Iterator[Published]:
    """ProtoNet by its training shot, way and episodes per update."""
    for (shot, way, batch), figures in {
        (1, 20, 1): (98.5, 99.6, 95.0, 98.8),
        (1, 5, 16): (98.3, 99.5, 94.8, 98.6),
        (1, 5, 1): (97.7, 99.4, 92.1, 98.0),
        (5, 20, 1): (97.8, 99.6, 93.2, 98.6),
        (5, 5, 16): (97.9, 99.6, 92.9, 98.5),
        (5, 5, 1): (96.8, 99.4, 89.8, 97.7),
    }.items():
        model = {**_PROTONET, **_task("omniglot", way, shot), "train.meta_batch": batch}
        for tested, figure in zip(itertools.product((5, 20), (1, 5)), figures, strict=True):
            test = {"test.way": tested[0], "test.shot": tested[1]}
            yield Published(figure / 100, "BANDE, Table 6", model | test)


def _bande_paper() -> Iterator[Published]:
    columns = [_task("omniglot", way, shot) for way in (5, 20) for shot in (1, 5)]
    columns += [_task("mini_imagenet", 5, shot) for shot in (1, 5)]
    soft_kmeans = {"learner.name": "soft_kmeans", "learner.distractor": True}
    for table, method, figures in (
        (4, _BANDE, (98.4, 99.5, 95.1, 98.6, 48.9, 68.3)),
        (4, _PROTONET, (98.3, 99.6, 94.9, 98.6, 46.4, 67.0)),
        (5, {**_BANDE, **_SEMI}, (98.9, 99.4, 97.0, 98.4, 49.2, 66.1)),
        (5, {**soft_kmeans, **_SEMI}, (98.0, 99.2, 96.4, 98.1, 48.6, 63.8)),
        (
            5,
            {**_PROTONET, **_SEMI, "train.unlabelled": _anything},
            (97.8, 99.2, 93.4, 98.0, 43.9, 63.6),
        ),
    ):
        for task, figure in zip(columns, figures, strict=True):
            yield Published(figure / 100, f"BANDE, Table {table}", {**method, **task})

    for variant, figure in (("hard-hard", 0.970), ("soft-soft", 0.984)):
        method = {**_BANDE, **_SEMI, "learner.clustering": variant}
        yield Published(figure, "BANDE, Table 1", {**method, **columns[0]})

    alphabets = {**_task("omniglot", 10, 1), "train.subclasses": bool}
    alphabets["train.balanced"] = _anything  # The paper and its code differ.
    for method, same, characters in ((_BANDE, 0.912, 0.953), (_PROTONET, 0.649, 0.857)):
        yield Published(same, "BANDE, Table 2", {**method, **alphabets, "test.subclasses": 10})
        yield Published(characters, "BANDE, Table 2", {**method, **alphabets, "test.way": 20})

    model = {**_BANDE, **_FEWER_LABELS, **columns[0]}
    for way, nmi in ((10, 0.95), (100, 0.90), (200, 0.87)):
        test = {"test.protocol": "clustering", "test.way": way}
        test |= {"test.shot": 0, "test.unlabelled": 5}
        yield Published(nmi, "BANDE, Table 3", {**model, **test})
    test = {"test.protocol": "all_classes", "test.way": 1692, "test.shot": 10}
    yield Published(0.75, "BANDE, section 1", {**model, **test})


# By training and test data: fixed-way 1-shot, any-way 1-shot, fixed-way 5-shot, any-way 5-shot,
# each at 3, 5 and 10 ways.
_ANY_WAY: dict[tuple[str, str], Sequence[Sequence[float]]] = {
    ("mini_imagenet", "mini_imagenet"): (
        (59.56, 46.86, 31.91), (63.15, 48.33, 31.34), (76.64, 65.41, 51.18), (79.06, 66.73, 50.28)
    ),
    ("tiered_imagenet", "tiered_imagenet"): (
        (57.33, 46.76, 33.88), (61.92, 47.43, 31.62), (73.16, 67.69, 47.96), (79.30, 68.10, 52.19)
    ),
    ("cars", "cars"): (
        (64.02, 49.19, 32.84), (64.72, 50.24, 33.79), (79.54, 66.59, 50.05), (81.55, 70.42, 52.67)
    ),
    ("cub", "cub"): (
        (70.58, 57.35, 41.32), (72.21, 58.85, 41.66), (83.73, 74.71, 60.45), (84.69, 75.20, 59.81)
    ),
    ("mini_imagenet", "tiered_imagenet"): (
        (61.86, 50.78, 36.62), (66.27, 52.27, 35.62), (78.70, 68.54, 54.64), (80.46, 69.73, 53.68)
    ),
    ("cars", "cub"): (
        (45.24, 31.38, 18.13), (46.92, 32.01, 17.72), (56.57, 43.60, 27.35), (62.04, 45.63, 27.02)
    ),
    ("mini_imagenet", "cars"): (
        (49.29, 35.09, 22.06), (49.51, 35.22, 21.36), (61.58, 48.07, 34.67), (63.58, 49.80, 34.82)
    ),
    ("cars", "mini_imagenet"): (
        (43.42, 28.76, 15.95), (43.66, 28.64, 15.58), (51.91, 39.41, 24.76), (57.29, 41.13, 24.15)
    ),
}  # fmt: skip


def _any_way_paper() -> Iterator[Published]:
    lines = ((False, 1), (True, 1), (False, 5), (True, 5))
    for (trained, tested), table in _ANY_WAY.items():
        source = f"Any-Way, Table {2 if trained == tested else 3}"
        for (any_way, shot), figures in zip(lines, table, strict=True):
            for way, figure in zip((3, 5, 10), figures, strict=True):
                conditions = {**_MAML, **_task(trained, way, shot), "test.dataset": tested}
                conditions["learner.outputs"] = 30 if any_way else way
                if any_way:
                    conditions |= {"train.ways": (3, 5, 7, 9), "learner.assignments": None}
                yield Published(figure / 100, source, conditions)


def _any_way_protonet() -> Iterator[Published]:
    """The plain ProtoNet of Table 4: 1-shot at 5 and 10 ways, then 5-shot."""
    for (trained, tested), figures in {
        ("mini_imagenet", "mini_imagenet"): (44.38, 28.85, 59.19, 43.63),
        ("cars", "cars"): (37.72, 23.85, 53.10, 38.13),
        ("mini_imagenet", "cars"): (31.93, 19.72, 42.80, 29.02),
        ("cars", "mini_imagenet"): (27.47, 15.76, 36.15, 22.56),
    }.items():
        for (shot, way), figure in zip(itertools.product((1, 5), (5, 10)), figures, strict=True):
            conditions = {**_PROTONET, **_task(trained, 5, shot), "learner.temperature": 1.0}
            conditions |= {"test.dataset": tested, "test.way": way}
            yield Published(figure / 100, "Any-Way, Table 4", conditions)


# By training and test data, at 1 shot and then at 5. Any-way MAML with the semantic loss, at 5 and
# 10 ways; the same with mixup too; and fixed-way MAML with the semantic loss, at 5 ways.
_SEMANTIC: dict[tuple[str, str], Sequence[Sequence[float]]] = {
    ("mini_imagenet", "mini_imagenet"): (
        (49.16, 32.28, 48.45, 31.62, 48.32), (66.91, 50.16, 66.79, 50.05, 66.89)
    ),
    ("cars", "cars"): ((50.93, 34.04, 53.13, 36.44, 51.21), (70.56, 52.12, 70.99, 53.55, 71.45)),
    ("mini_imagenet", "cars"): (
        (34.80, 22.01, 35.00, 22.02, 34.65), (49.06, 34.07, 50.04, 34.90, 46.19)
    ),
    ("cars", "mini_imagenet"): (
        (29.60, 15.96, 29.30, 14.70, 29.48), (40.88, 23.45, 43.00, 25.33, 40.46)
    ),
}  # fmt: skip


def _semantic_maml() -> Iterator[Published]:
    any_way = {"learner.outputs": 30, "train.ways": (3, 5, 7, 9), "learner.assignments": None}
    columns = [
        (4, way, any_way | mixup) for mixup in ({}, {"train.mixup": bool}) for way in (5, 10)
    ]
    columns.append((7, 5, {"learner.outputs": 5}))
    for (trained, tested), lines in _SEMANTIC.items():
        for shot, figures in zip((1, 5), lines, strict=True):
            for (table, way, method), figure in zip(columns, figures, strict=True):
                conditions = {**_MAML, **_task(trained, way, shot), **method}
                conditions |= {"test.dataset": tested, "learner.semantic_weight": bool}
                yield Published(figure / 100, f"Any-Way, Table {table}", conditions)
