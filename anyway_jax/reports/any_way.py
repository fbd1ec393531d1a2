"""Any-Way Meta Learning (Lee et al., 2024): its figures, its tables as runs, and its claims."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from anyway_jax.reports import RECORDS
from anyway_jax.reports.scoreboard import Claim, Scoreboard
from anyway_jax.runs.plan import EARLY, Entry, Line, PlannedRun, Table

Pair = tuple[str, str]
"""The data set that a model is trained on, and the one that it is tested on."""
Rows = Sequence[Sequence[float]]

_MINI, _CARS, _AWAY = ("mini_imagenet",) * 2, ("cars", "cars"), ("cars", "mini_imagenet")
_FROM_MINI = (_MINI, ("mini_imagenet", "cars"))
_NAMES = {"mini_imagenet": "Mini", "tiered_imagenet": "Tiered", "cars": "Cars", "cub": "CUB"}
_VARIANTS = {"": "", "+ semantic": "_semantic", "+ mixup": "_mixup"}
_WAYS = (3, 5, 10)
_SHIPPED = {
    "amaml:cars_1shot": "amaml-paper-cars",
    "amaml:mini_imagenet_1shot": "amaml-paper-mini-imagenet",
}

# Every figure that the paper prints, in its own layout, and with its own slips.

# On mini-ImageNet, then on Cars: trained and tested at 3 and 3 ways, 10 and 3, 5 and 5, 10 and 5.
TABLE1: Rows = ((76.27, 62.45, 64.92, 55.2), (59.95, 41.47, 47.73, 32.38))

# By training and test data: fixed-way 1-shot, any-way 1-shot, fixed-way 5-shot, any-way 5-shot,
# each at 3, 5 and 10 ways.
TABLES_2_3: dict[Pair, Rows] = {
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

SEMANTIC_DATA = (_MINI, _CARS, ("mini_imagenet", "cars"), _AWAY)
"""The training and test data in the columns of Tables 4 and 7."""

# By method and shot: plain, with the semantic loss, and with mixup too. Each at 5 and 10 ways.
TABLE4: dict[tuple[str, int], Rows] = {
    ("protonet", 1): (
        (44.38, 28.85, 37.72, 23.85, 31.93, 19.72, 27.47, 15.76),
        (44.61, 29.03, 40.60, 26.07, 31.26, 19.20, 27.93, 15.91),
        (45.43, 29.66, 38.78, 24.86, 32.03, 19.90, 27.29, 15.56),
    ),
    ("amaml", 1): (
        (46.86, 31.91, 50.24, 33.79, 35.22, 21.36, 28.64, 15.58),
        (49.16, 32.28, 50.93, 34.04, 34.80, 22.01, 29.60, 15.96),
        (48.45, 31.62, 53.13, 36.44, 35.00, 22.02, 29.30, 14.70),
    ),
    ("protonet", 5): (
        (59.19, 43.63, 53.10, 38.13, 42.80, 29.02, 36.15, 22.56),
        (60.75, 44.38, 55.66, 40.66, 43.93, 29.86, 39.41, 25.09),
        (60.76, 44.31, 58.28, 42.83, 42.41, 28.56, 38.54, 24.52),
    ),
    ("amaml", 5): (
        (66.73, 50.28, 70.42, 52.67, 49.80, 34.82, 41.13, 24.15),
        (66.91, 50.16, 70.56, 52.12, 49.06, 34.07, 40.88, 23.45),
        (66.79, 50.05, 70.99, 53.55, 50.04, 34.90, 43.00, 25.33),
    ),
}

# By the ensemble's size: logits, softmax and max on mini-ImageNet, and then on Cars.
TABLE5 = {
    1: (65.00, 65.00, 65.00, 47.66, 47.66, 47.66),
    2: (66.20, 66.18, 65.11, 49.02, 49.01, 47.81),
    3: (66.58, 66.57, 66.22, 49.31, 49.3, 48.86),
    6: (66.82, 66.81, 66.54, 49.83, 49.81, 49.48),
    12: (66.99, 66.97, 66.69, 49.81, 49.82, 49.48),
    18: (66.82, 66.81, 66.59, 49.98, 49.95, 49.59),
}

# By the number of outputs: mini-ImageNet and Cars at 3 ways, at 5, and at 10.
TABLE6 = {
    10: (76.79, 60.53, 63.91, 46.04, 46.34, 30.62),
    20: (78.83, 62.01, 66.71, 47.92, 49.96, 32.71),
    30: (79.06, 63.58, 66.73, 49.80, 50.28, 34.82),
}

# By shot: plain, and with the semantic loss.
TABLE7: dict[int, Rows] = {
    1: ((46.86, 49.19, 35.09, 28.76), (48.32, 51.21, 34.65, 29.48)),
    5: ((65.41, 70.42, 48.07, 39.41), (66.89, 71.45, 46.19, 40.46)),
}


# The run and the test behind each of them.


def cell(
    method: str, data: Pair, way: int, shot: int, published: float | None, variant: str = ""
) -> Entry:
    """A model serves every data set that it is tested on. Only fixed-way MAML has one per way."""
    suffix = {"protonet": "_anyway", "fmaml": "" if way == 5 else f"_{way}way"}.get(method, "")
    test = {} if data[0] == data[1] else {"eval.data.name": data[1]}
    preset = f"{method}:{data[0]}_{shot}shot{suffix}{variant}"
    run = PlannedRun(preset, records=RECORDS, ships_as=_SHIPPED.get(preset, ""))
    return Entry(run, test, way=way, published=published)


def _name(data: Pair) -> str:
    return " → ".join(dict.fromkeys(_NAMES[one] for one in data))


def table1() -> Table:
    columns, lines = ((3, 3), (10, 3), (5, 5), (10, 5)), []
    for data, figures in zip(_FROM_MINI, TABLE1, strict=True):
        for label, unmasked in (("", False), (", all outputs in the softmax", True)):
            cells: list[Entry | str] = []
            for (trained, way), figure in zip(columns, figures, strict=True):
                entry = replace(cell("fmaml", data, trained, 5, figure), way=way)
                fewer = entry.under(ways=(3, 5), learner__keep_unused_outputs=unmasked)
                cells.append(fewer if trained != way else "" if unmasked else entry)
            lines.append((f"{_name(data)} (5){label}", cells))
    return Table(
        title="Fixed-way MAML, tested at fewer ways than it was trained at",
        headers=["Ways in training → in the test", *(f"{a} → {b}" for a, b in columns)],
        lines=lines,
        note="The paper does not say what becomes of the spare outputs, so both readings are here.",
    )


def _against_fixed_way(title: str, pairs: Sequence[Pair]) -> Table:
    rows = itertools.product((1, 5), (("f-MAML", "fmaml"), ("a-MAML", "amaml")))
    lines: list[Line] = []
    for row, (shot, (label, method)) in enumerate(rows):
        figures = {data: TABLES_2_3[data][row] for data in pairs}
        cells = [
            cell(method, data, way, shot, figure)
            for data in pairs
            for way, figure in zip(_WAYS, figures[data], strict=True)
        ]
        lines.append((f"{label} ({shot})", cells))
    headers = [f"{_name(data)}, {way}" for data in pairs for way in _WAYS]
    return Table(title=title, headers=["Method (shots) at so many ways", *headers], lines=lines)


def table2() -> Table:
    pairs = [data for data in TABLES_2_3 if data[0] == data[1]]
    return _against_fixed_way("Any-way against fixed-way MAML", pairs)


def table3() -> Table:
    pairs = [data for data in TABLES_2_3 if data[0] != data[1]]
    return _against_fixed_way("Any-way against fixed-way MAML, on another data set", pairs)


def table4() -> Table:
    columns, lines = list(itertools.product(SEMANTIC_DATA, (5, 10))), []
    for (method, shot), rows in TABLE4.items():
        name = f"{'ProtoNet' if method == 'protonet' else 'a-MAML'} ({shot})"
        for (label, variant), figures in zip(_VARIANTS.items(), rows, strict=True):
            pairs = zip(columns, figures, strict=True)
            cells = [cell(method, data, way, shot, x, variant) for (data, way), x in pairs]
            lines.append((label or name, cells))
    return Table(
        title="The semantic loss and mixup",
        headers=["Method (shots) at so many ways", *(f"{_name(d)}, {way}" for d, way in columns)],
        lines=lines,
        note="The paper's a-MAML (1) on Mini repeats the figures of f-MAML in its Table 2.",
    )


def table5() -> Table:
    methods = {"original": "logits", "softmax": "softmax", "max": "max"}
    columns, lines = list(itertools.product(_FROM_MINI, methods)), []
    for size, figures in TABLE5.items():
        cells = [
            cell("amaml", data, 5, 5, figure).under(
                ways=(5,), learner__ensemble=methods[method], learner__ensemble_size=size
            )
            for (data, method), figure in zip(columns, figures, strict=True)
        ]
        lines.append((str(size), cells))
    return Table(
        title="Ensembles of assignments, at 5 ways and 5 shots",
        headers=["Assignments", *(f"{_name(data)}, {method}" for data, method in columns)],
        lines=lines,
        note="12 and 18 assignments take two and three inner loops.",
    )


def table6() -> Table:
    columns, lines = list(itertools.product(_WAYS, _FROM_MINI)), []
    for outputs, figures in TABLE6.items():
        variant, pairs = f"_{outputs}outputs" * (outputs != 30), zip(columns, figures, strict=True)
        lines.append((str(outputs), [cell("amaml", d, n, 5, x, variant) for (n, d), x in pairs]))
    headers = [f"{way}-way, {_name(data)}" for way, data in columns]
    return Table(title="The number of outputs, at 5 shots", headers=["O", *headers], lines=lines)


def table7() -> Table:
    lines = []
    for shot, rows in TABLE7.items():
        for (label, variant), figures in zip(_VARIANTS.items(), rows, strict=False):
            pairs = zip(SEMANTIC_DATA, figures, strict=True)
            cells = [cell("fmaml", data, 5, shot, figure, variant) for data, figure in pairs]
            lines.append((label or f"f-MAML ({shot})", cells))
    return Table(
        title="The semantic loss in fixed-way MAML, at 5 ways",
        headers=["Method (shots)", *map(_name, SEMANTIC_DATA)],
        lines=lines,
        note="The paper's f-MAML (5) on Cars repeats the figure of a-MAML in its Table 2.",
    )


def figure3() -> Table:
    lines = [
        (f"{label} ({shot})", [cell(method, _MINI, 5, shot, None)])
        for shot in (1, 5)
        for label, method in (("f-MAML", "fmaml"), ("a-MAML", "amaml"))
    ]
    return Table(
        title="5-way validation accuracy during training, on mini-ImageNet",
        headers=["Method (shots)", "Test, at the best weights"],
        lines=lines,
        note="One of the paper's epochs is 100 updates.",
        axis="updates",
    )


# The same comparison on a pretrained network's features, which the paper does not make.

_FEATURE_WAYS = (3, 5, 10, 20)


def _on_features(method: str, way: int, variant: str = "") -> Entry:
    is_fixed = method == "fmaml"
    preset = f"{method}:features{f'_{way}way' * is_fixed}{variant}"
    test = {"eval.ways": (way,) if is_fixed else _FEATURE_WAYS, "eval.shots": (1,)}
    changes = test | {"eval.episodes": 600, "val.shots": (1,)}
    run = PlannedRun(preset, changes, records=RECORDS, embeds=("cars", "dinov2-small"))
    return Entry(run, way=way)


def features() -> Table:
    methods = {
        "a-MAML": ("amaml", ""),
        "a-MAML + semantic": ("amaml", "_semantic"),
        "f-MAML, a model for each way": ("fmaml", ""),
        "f-MAML + semantic": ("fmaml", "_semantic"),
        "BANDE": ("variadic", ""),
        "ProtoNet": ("protonet", ""),
    }
    return Table(
        title="On DINOv2-small's features of Cars, at 1 shot",
        headers=["Method at so many ways", *map(str, _FEATURE_WAYS)],
        lines=[
            (label, [_on_features(method, way, variant) for way in _FEATURE_WAYS])
            for label, (method, variant) in methods.items()
        ],
        note="This is no setting of the paper's. All start from the same whitening, and both MAMLs "
        "start their heads from prototypes. a-MAML trains at 3 to 9 ways, and BANDE and ProtoNet "
        "at 20. With several seeds, ± is the standard deviation over them.",
    )


# What the paper says in words, and the cells that test it.

_MATCHES = -1.0
"""About the deviation over seeds in the paper's Table 2."""


def _maml(method: str, data: Pair, way: int, variant: str = "_small") -> Entry:
    figure = TABLES_2_3[data][method == "amaml"][_WAYS.index(way)]
    return cell(method, data, way, 1, figure, variant)


def _in_table4(method: str, shot: int, variant: str, data: Pair = _CARS) -> Entry:
    figures = TABLE4[method, shot][[*_VARIANTS.values()].index(variant)]
    return cell(method, data, 5, shot, figures[2 * SEMANTIC_DATA.index(data)], f"{variant}_small")


def _reaches(name: str, data: Pair) -> Claim:
    cells = {f"{way}-way": _maml("amaml", data, way, variant="") for way in _WAYS}
    return Claim(
        words=f"a-MAML scores on {name} as in Table 2",
        comparisons={label: (one, one.published or 0) for label, one in cells.items()},
        least=-1.5,
    )


def _matches_fixed_way(words: str, data: Pair, ways: tuple[int, ...]) -> Claim:
    pairs = {f"{n}-way": (_maml("amaml", data, n), _maml("fmaml", data, n)) for n in ways}
    return Claim(words=words, comparisons=pairs, least=_MATCHES)


def _starts_sooner(words: str, way: int, evidence: str) -> Claim:
    ours, fixed = (replace(_maml(one, _CARS, way), field=EARLY) for one in ("amaml", "fmaml"))
    return Claim(words=words, comparisons={f"{way}-way": (ours, fixed)}, evidence=evidence)


def _loses_elsewhere(reading: str, unmasked: bool) -> Claim:
    wide = _maml("fmaml", _CARS, 10).under(ways=(3, 5), learner__keep_unused_outputs=unmasked)
    return Claim(
        words=f"A 10-way model loses at fewer ways to their own models (Table 1), {reading}",
        comparisons={f"{n}-way": (_maml("fmaml", _CARS, n), replace(wide, way=n)) for n in (3, 5)},
        evidence="76.27 against 62.45; 64.92 against 55.2 (mini-ImageNet, 5 shots)",
    )


def _votes(size: int) -> Entry:
    return _maml("amaml", _CARS, 5).under(ways=(5,), learner__ensemble_size=size)


def _helps(words: str, variant: str, method: str, data: Pair = _CARS) -> Claim:
    pairs = {
        f"{shot}-shot": (
            _in_table4(method, shot, variant, data),
            _in_table4(method, shot, "", data),
        )
        for shot in ((1, 5) if method == "protonet" else (1,))
    }
    return Claim(words=words, comparisons=pairs)


def claims() -> Scoreboard:
    five_ways = _maml("amaml", _CARS, 5)
    fixed, with_semantics = (
        cell("fmaml", _CARS, 5, 1, figures[SEMANTIC_DATA.index(_CARS)], f"{variant}_small")
        for variant, figures in zip(_VARIANTS.values(), TABLE7[1], strict=False)
    )
    narrow = {way: cell("amaml", _CARS, way, 1, None, "_10outputs_small") for way in _WAYS}
    return Scoreboard(
        title="The claims of Any-Way Meta Learning",
        claims=[
            _reaches("Cars", _CARS),
            _reaches("mini-ImageNet", _MINI),
            _matches_fixed_way(
                "One any-way model matches or beats a model for each way (Table 2)", _CARS, (3, 5)
            ),
            _matches_fixed_way("It does so at a way that it never trained on", _CARS, (10,)),
            _matches_fixed_way("It does so from Cars to mini-ImageNet (Table 3)", _AWAY, _WAYS),
            _starts_sooner("It learns sooner (Figure 3)", 5, "A plot, on mini-ImageNet"),
            _starts_sooner(
                "It escapes the stall that holds up a 10-way model (Table 2's caption)",
                10,
                "Many 10-way runs failed, and no any-way run",
            ),
            _loses_elsewhere("with its spare outputs masked", unmasked=False),
            _loses_elsewhere("with them left in the softmax", unmasked=True),
            Claim(
                words="More assignments vote better (Table 5)",
                comparisons={"6 against 1": (five_ways, _votes(1))},
                evidence="66.82 against 65 (mini-ImageNet, 5 shots)",
            ),
            Claim(
                words="That gain levels off (Table 5)",
                comparisons={"6 against 18": (five_ways, _votes(18))},
                least=_MATCHES,
                evidence="66.82 against 66.82 (the same)",
            ),
            Claim(
                words="More outputs help: 30 against 10 (Table 6)",
                comparisons={f"{n}-way": (_maml("amaml", _CARS, n), narrow[n]) for n in _WAYS},
                evidence="Leads of 2.27, 2.82 and 3.94 (mini-ImageNet, 5 shots)",
            ),
            _helps("Semantics help a-MAML on fine-grained data (Table 4)", "_semantic", "amaml"),
            Claim(
                words="They help f-MAML (Table 7)",
                comparisons={"1-shot": (with_semantics, fixed)},
            ),
            _helps("They help ProtoNet (Table 4)", "_semantic", "protonet"),
            _helps("They help a-MAML from Cars to mini-ImageNet", "_semantic", "amaml", _AWAY),
            _helps("Semantics with mixup help a-MAML (Table 4)", "_mixup", "amaml"),
            _helps("Both together help ProtoNet (Table 4)", "_mixup", "protonet"),
        ],
        note="Where a row names nothing else, it is on Cars, at 5 ways and 1 shot. The first two "
        "rows have the paper's 84 pixels. All others compare the `_small` presets, which have 42 "
        "pixels and 1,000 test episodes, so their verdicts are for that scale. Each model has one "
        "seed, and a lead below a point may be that seed's. One inner rate serves every MAML. It "
        "was chosen for the 30-output and the 5-way model, and with fewer outputs the summed loss "
        "also moves the encoder less.",
        tables=[features()],
    )


TABLES = (table1, table2, table3, table4, table5, table6, table7, figure3, features, claims)
