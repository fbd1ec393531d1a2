"""The tables and the plot of Any-Way Meta Learning (Lee et al., 2024)."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from anyway_jax.reports import printed
from anyway_jax.reproducing.layout import Entry, Layout, Line

Pair = tuple[str, str]

_NAMES = {"mini_imagenet": "Mini", "tiered_imagenet": "Tiered", "cars": "Cars", "cub": "CUB"}
_MINI, _WAYS = "mini_imagenet", (3, 5, 10)
_FROM_MINI = ((_MINI, _MINI), (_MINI, "cars"))
_VARIANTS = {"": "", "+ semantic": "_semantic", "+ mixup": "_mixup"}


def cell(
    method: str, data: Pair, way: int, shot: int, published: float | None, variant: str = ""
) -> Entry:
    """A model serves every data set that it is tested on. Only fixed-way MAML has one per way."""
    suffix = {"protonet": "_anyway", "fmaml": "" if way == 5 else f"_{way}way"}.get(method, "")
    test = {} if data[0] == data[1] else {"eval.data.name": data[1]}
    run = f"{method}:{data[0]}_{shot}shot{suffix}{variant}"
    return Entry(run=run, test=test, way=way, published=published)


def tested(entry: Entry, **changes: object) -> Entry:
    test = {f"eval.{key.replace('__', '.')}": value for key, value in changes.items()}
    return replace(entry, test={**entry.test, **test})


def _name(data: Pair) -> str:
    return " → ".join(dict.fromkeys(_NAMES[one] for one in data))


def table1() -> Layout:
    columns, lines = ((3, 3), (10, 3), (5, 5), (10, 5)), []
    for data, figures in zip(_FROM_MINI, printed.ANY_WAY_TABLE1, strict=True):
        for label, unmasked in (("", False), (", all outputs in the softmax", True)):
            cells: list[Entry | None] = []
            for (trained, way), figure in zip(columns, figures, strict=True):
                entry = replace(cell("fmaml", data, trained, 5, figure), way=way)
                fewer = tested(entry, ways=(3, 5), learner__keep_unused_outputs=unmasked)
                cells.append(fewer if trained != way else None if unmasked else entry)
            lines.append((f"{_name(data)} (5){label}", cells))
    return Layout(
        title="Fixed-way MAML, tested at fewer ways than it was trained at",
        headers=["Ways in training → in the test", *(f"{a} → {b}" for a, b in columns)],
        lines=lines,
        note="The paper does not say what becomes of the spare outputs, so both readings are here.",
    )


def _against_fixed_way(title: str, pairs: Sequence[Pair]) -> Layout:
    rows = itertools.product((1, 5), (("f-MAML", "fmaml"), ("a-MAML", "amaml")))
    lines: list[Line] = []
    for row, (shot, (label, method)) in enumerate(rows):
        figures = {data: printed.ANY_WAY_TABLES_2_3[data][row] for data in pairs}
        cells = [
            cell(method, data, way, shot, figure)
            for data in pairs
            for way, figure in zip(_WAYS, figures[data], strict=True)
        ]
        lines.append((f"{label} ({shot})", cells))
    headers = [f"{_name(data)}, {way}" for data in pairs for way in _WAYS]
    return Layout(title=title, headers=["Method (shots) at so many ways", *headers], lines=lines)


def table2() -> Layout:
    pairs = [data for data in printed.ANY_WAY_TABLES_2_3 if data[0] == data[1]]
    return _against_fixed_way("Any-way against fixed-way MAML", pairs)


def table3() -> Layout:
    pairs = [data for data in printed.ANY_WAY_TABLES_2_3 if data[0] != data[1]]
    return _against_fixed_way("Any-way against fixed-way MAML, on another data set", pairs)


def table4() -> Layout:
    columns, lines = list(itertools.product(printed.SEMANTIC_DATA, (5, 10))), []
    for (method, shot), rows in printed.ANY_WAY_TABLE4.items():
        name = f"{'ProtoNet' if method == 'protonet' else 'a-MAML'} ({shot})"
        for (label, variant), figures in zip(_VARIANTS.items(), rows, strict=True):
            pairs = zip(columns, figures, strict=True)
            cells = [cell(method, data, way, shot, x, variant) for (data, way), x in pairs]
            lines.append((label or name, cells))
    return Layout(
        title="The semantic loss and mixup",
        headers=["Method (shots) at so many ways", *(f"{_name(d)}, {way}" for d, way in columns)],
        lines=lines,
        note="The paper's a-MAML (1) on Mini repeats the figures of f-MAML in its Table 2.",
    )


def table5() -> Layout:
    methods = {"original": "logits", "softmax": "softmax", "max": "max"}
    columns, lines = list(itertools.product(_FROM_MINI, methods)), []
    for size, figures in printed.ANY_WAY_TABLE5.items():
        cells = [
            tested(
                cell("amaml", data, 5, 5, figure),
                ways=(5,),
                learner__ensemble=methods[method],
                learner__ensemble_size=size,
            )
            for (data, method), figure in zip(columns, figures, strict=True)
        ]
        lines.append((str(size), cells))
    return Layout(
        title="Ensembles of assignments, at 5 ways and 5 shots",
        headers=["Assignments", *(f"{_name(data)}, {method}" for data, method in columns)],
        lines=lines,
        note="12 and 18 assignments take two and three inner loops.",
    )


def table6() -> Layout:
    columns, lines = list(itertools.product(_WAYS, _FROM_MINI)), []
    for outputs, figures in printed.ANY_WAY_TABLE6.items():
        variant, pairs = f"_{outputs}outputs" * (outputs != 30), zip(columns, figures, strict=True)
        lines.append((str(outputs), [cell("amaml", d, n, 5, x, variant) for (n, d), x in pairs]))
    headers = [f"{way}-way, {_name(data)}" for way, data in columns]
    return Layout(title="The number of outputs, at 5 shots", headers=["O", *headers], lines=lines)


def table7() -> Layout:
    lines = []
    for shot, rows in printed.ANY_WAY_TABLE7.items():
        for (label, variant), figures in zip(_VARIANTS.items(), rows, strict=False):
            pairs = zip(printed.SEMANTIC_DATA, figures, strict=True)
            cells = [cell("fmaml", data, 5, shot, figure, variant) for data, figure in pairs]
            lines.append((label or f"f-MAML ({shot})", cells))
    return Layout(
        title="The semantic loss in fixed-way MAML, at 5 ways",
        headers=["Method (shots)", *map(_name, printed.SEMANTIC_DATA)],
        lines=lines,
        note="The paper's f-MAML (5) on Cars repeats the figure of a-MAML in its Table 2.",
    )


def figure3() -> Layout:
    lines = [
        (f"{label} ({shot})", [cell(method, (_MINI, _MINI), 5, shot, None)])
        for shot in (1, 5)
        for label, method in (("f-MAML", "fmaml"), ("a-MAML", "amaml"))
    ]
    return Layout(
        title="5-way validation accuracy during training, on mini-ImageNet",
        headers=["Method (shots)", "Test, at the best weights"],
        lines=lines,
        note="One of the paper's epochs is 100 updates.",
        axis="updates",
    )


LAYOUTS: dict[str, Callable[[], Layout]] = {
    one.__name__: one for one in (table1, table2, table3, table4, table5, table6, table7, figure3)
}
