"""The method and protocol that each of the papers' figures is for.

A figure matches on the method, the encoder, the data, the share of labels, and the ways and shots
of training and test. The optimizer, its schedule, step sizes and the number of queries are free.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from anyway_jax.reports import printed
from anyway_jax.reports.comparison import Cell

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
    "learner.alpha": bool,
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
    for (shot, classes, way), figures in printed.BANDE_TABLE6.items():
        batch = (classes // way) ** 2
        model = {**_PROTONET, **_task("omniglot", way, shot), "train.meta_batch": batch}
        for tested, figure in zip(itertools.product((5, 20), (1, 5)), figures, strict=True):
            test = {"test.way": tested[0], "test.shot": tested[1]}
            yield Published(figure / 100, "BANDE, Table 6", model | test)


def _bande_paper() -> Iterator[Published]:
    columns = [_task("omniglot", way, shot) for way in (5, 20) for shot in (1, 5)]
    columns += [_task("mini_imagenet", 5, shot) for shot in (1, 5)]
    soft_kmeans: Conditions = {"learner.name": "soft_kmeans", "learner.distractor": True}
    soft_kmeans = {**soft_kmeans, "learner.variance": bool}
    any_pile = {**_SEMI, "train.unlabelled": _anything}
    for table, method, figures in (
        (4, _BANDE, printed.BANDE_TABLE4["BANDE"]),
        (4, _PROTONET, printed.BANDE_TABLE4["Snell et al. (2017)"]),
        (5, {**_BANDE, **_SEMI}, printed.BANDE_TABLE5["BANDE"]),
        (5, {**soft_kmeans, **_SEMI}, printed.BANDE_TABLE5["Ren et al. (2018)"]),
        (5, {**_PROTONET, **any_pile}, printed.BANDE_TABLE5["Snell et al. (2017)"]),
    ):
        for task, figure in zip(columns, filter(None, figures), strict=True):
            yield Published(figure / 100, f"BANDE, Table {table}", {**method, **task})

    for variant, figure in zip(("hard-hard", "soft-soft"), printed.BANDE_TABLE1, strict=False):
        method = {**_BANDE, **_SEMI, "learner.clustering": variant}
        yield Published(figure / 100, "BANDE, Table 1", {**method, **columns[0]})

    alphabets = {**_task("omniglot", 10, 1), "train.subclasses": bool}
    alphabets["train.balanced"] = _anything  # The paper and its code differ.
    for tested, row in zip(
        ({"test.subclasses": 10}, {"test.way": 20}), printed.BANDE_TABLE2[:2], strict=True
    ):
        for method, figure in zip((_PROTONET, _BANDE), row, strict=True):
            yield Published(figure / 100, "BANDE, Table 2", {**method, **alphabets, **tested})

    model = {**_BANDE, **_FEWER_LABELS, **columns[0]}
    for way, nmi in printed.BANDE_TABLE3["nmi"].items():
        test = {"test.protocol": "clustering", "test.way": way}
        test |= {"test.shot": 0, "test.unlabelled": 5}
        yield Published(nmi, "BANDE, Table 3", {**model, **test})
    test = {"test.protocol": "all_classes", "test.way": 1692, "test.shot": 10}
    yield Published(printed.BANDE_ALL_CLASSES / 100, "BANDE, section 1", {**model, **test})


def _any_way_paper() -> Iterator[Published]:
    lines = ((False, 1), (True, 1), (False, 5), (True, 5))
    for (trained, tested), table in printed.ANY_WAY_TABLES_2_3.items():
        source = f"Any-Way, Table {2 if trained == tested else 3}"
        for (any_way, shot), figures in zip(lines, table, strict=True):
            for way, figure in zip((3, 5, 10), figures, strict=True):
                conditions = {**_MAML, **_task(trained, way, shot), "test.dataset": tested}
                conditions["learner.outputs"] = 30 if any_way else way
                if any_way:
                    conditions |= {"train.ways": (3, 5, 7, 9), "learner.assignments": None}
                yield Published(figure / 100, source, conditions)


def _any_way_protonet() -> Iterator[Published]:
    """The plain ProtoNet of Table 4."""
    for shot in (1, 5):
        columns = itertools.product(printed.SEMANTIC_DATA, (5, 10))
        plain = printed.ANY_WAY_TABLE4["protonet", shot][0]
        for ((trained, tested), way), figure in zip(columns, plain, strict=True):
            conditions = {**_PROTONET, **_task(trained, 5, shot), "learner.temperature": 1.0}
            conditions |= {"test.dataset": tested, "test.way": way}
            yield Published(figure / 100, "Any-Way, Table 4", conditions)


def _semantic_maml() -> Iterator[Published]:
    any_way = {"learner.outputs": 30, "train.ways": (3, 5, 7, 9), "learner.assignments": None}
    for shot in (1, 5):
        for table, ways, method, figures in (
            (4, (5, 10), any_way, printed.ANY_WAY_TABLE4["amaml", shot][1]),
            (4, (5, 10), any_way | {"train.mixup": bool}, printed.ANY_WAY_TABLE4["amaml", shot][2]),
            (7, (5,), {"learner.outputs": 5}, printed.ANY_WAY_TABLE7[shot][1]),
        ):
            columns = itertools.product(printed.SEMANTIC_DATA, ways)
            for ((trained, tested), way), figure in zip(columns, figures, strict=True):
                conditions = {**_MAML, **_task(trained, way, shot), **method}
                conditions |= {"test.dataset": tested, "learner.semantic_weight": bool}
                yield Published(figure / 100, f"Any-Way, Table {table}", conditions)
