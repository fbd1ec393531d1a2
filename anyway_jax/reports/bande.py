"""The BANDE paper (Allen et al.): its figures, its tables and plots as runs, and its claims."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from anyway_jax.reports import RECORDS
from anyway_jax.reports.scoreboard import Claim, Scoreboard
from anyway_jax.runs.config import flattened
from anyway_jax.runs.jobs import Changes
from anyway_jax.runs.plan import Entry, Line, PlannedRun, Table
from anyway_jax.runs.presets import load_config

ByMethod = Mapping[str, Sequence[float | None]]

# Every figure that the paper prints, in its own layout.

TABLE1 = (97.0, 98.4, 99.0)
"""Hard-hard, soft-soft and hard-soft clustering."""

TABLE2 = ((64.9, 91.2), (85.7, 95.3), (94.9, 95.1))
"""ProtoNet and BANDE: on alphabets, from alphabets to characters, and on characters."""

TABLE3 = {"purity": {10: 0.97, 100: 0.76, 200: 0.63}, "nmi": {10: 0.95, 100: 0.9, 200: 0.87}}

# Omniglot at 5 ways and at 20, then mini-ImageNet at 5, each at 1 shot and at 5.
TABLE4: ByMethod = {
    "BANDE": (98.4, 99.5, 95.1, 98.6, 48.9, 68.3),
    "Snell et al. (2017)": (98.3, 99.6, 94.9, 98.6, 46.4, 67.0),
    "Finn et al. (2017)": (98.7, 99.9, 95.8, 98.9, 48.7, 63.1),
    "Garcia & Bruna (2018)": (99.2, 99.7, 97.4, 99, 50.3, 66.41),
    "Kaiser et al. (2017)": (98.4, 99.6, 95, 98.6, None, None),
}
TABLE5: ByMethod = {
    "BANDE": (98.9, 99.4, 97.0, 98.4, 49.2, 66.1),
    "Ren et al. (2018)": (98.0, 99.2, 96.4, 98.1, 48.6, 63.8),
    "Snell et al. (2017)": (97.8, 99.2, 93.4, 98.0, 43.9, 63.6),
}

# By the training shot, classes per update, and way: the first four columns of Table 4.
TABLE6 = {
    (1, 20, 20): (98.5, 99.6, 95.0, 98.8),
    (1, 20, 5): (98.3, 99.5, 94.8, 98.6),
    (1, 5, 5): (97.7, 99.4, 92.1, 98.0),
    (5, 20, 20): (97.8, 99.6, 93.2, 98.6),
    (5, 20, 5): (97.9, 99.6, 92.9, 98.5),
    (5, 5, 5): (96.8, 99.4, 89.8, 97.7),
}

ALL_CLASSES = 75.0
"""At 1,692 ways and 10 shots, from the text."""

CIFAR = {
    "BANDE": {"cifar10": 94.4, "cifar100": 75.6},
    "Supervised": {"cifar10": 95.1, "cifar100": 81.2},
}

# The run and the test behind each of them.

_WAYS, _SHOTS = (5, 10, 20, 50, 100, 200), (1, 2, 5, 10, 20, 50)
_TASKS = ((5, 1), (5, 5), (20, 1), (20, 5))
_COLUMNS = [f"Omniglot {way}-way {shot}-shot" for way, shot in _TASKS]
_COLUMNS += [f"mini-ImageNet 5-way {shot}-shot" for shot in (1, 5)]
_ONLY_A_PLOT = "The paper gives only a plot."
_SEMI = {"BANDE": "bande", "Ren et al. (2018)": "soft_kmeans", "Snell et al. (2017)": "protonet"}
_SWEPT = {label: f"{config}:omniglot" for label, config in _SEMI.items()}
_SWEPT |= {"BANDE-C": "bande:omniglot_cumulative", "BANDE-C as printed": "bande:omniglot_printed"}
_SWEPT |= {"Cumulative ProtoNet": "protonet:omniglot_cumulative"}
_MEMORY = {"Kaiser et al. (2017)": "memory_network:omniglot"}
_PARAMETRIC = {"MAML": "maml_retrained", "Reptile": "reptile", "Garcia & Bruna": "graph_network"}


def cell(preset: str, test: Changes | None = None, **figure: Any) -> Entry:
    return Entry(PlannedRun(preset, records=RECORDS), test or {}, **figure)


@functools.cache
def _test_of(preset: str, run: str) -> Changes:
    """The `eval.*` keys that turn the test of the preset `run` into that of another."""
    own, other = flattened(load_config(run)), flattened(load_config(preset))
    return {k: v for k, v in other.items() if k.startswith("eval.") and own.get(k, ...) != v}


def _as_in(preset: str, run: str, **figure: Any) -> Entry:
    """The run, under another preset's test."""
    return cell(run, _test_of(preset, run), **figure)


def _swept(run: str, sweep: str, axis: str, places: Sequence[int]) -> list[Entry]:
    test = _test_of(f"bande:omniglot_{sweep}", "bande:omniglot")
    return [cell(run, test, **{axis: place}) for place in places]


def table1() -> Table:
    runs = {"Hard-Hard": "_hard_hard", "Soft-Soft": "_soft_soft", "BANDE (Hard-Soft)": ""}
    pairs = zip(runs.items(), TABLE1, strict=True)
    return Table(
        title="Kinds of clustering, on semi-supervised 5-way 1-shot Omniglot",
        headers=["Clustering", "Accuracy"],
        lines=[(label, [cell(f"bande:omniglot{end}", published=x)]) for (label, end), x in pairs],
    )


def table2() -> Table:
    lines: list[Line] = []
    for (label, preset, tested), figures in zip(
        (
            ("Alphabet → Alphabet", "alphabets", "alphabets"),
            ("Alphabet → Chars (20-way)", "alphabets", "alphabets_to_characters"),
            ("Chars → Chars (20-way)", "1shot_20way", "1shot_20way"),
        ),
        TABLE2,
        strict=True,
    ):
        cells = [
            _as_in(f"{config}:omniglot_{tested}", f"{config}:omniglot_{preset}", published=figure)
            for config, figure in zip(("protonet", "bande"), figures, strict=True)
        ]
        lines.append((label, cells))
    headers = ["Training → testing", "Proto. Nets", "BANDE"]
    return Table(title="Alphabets and characters", headers=headers, lines=lines)


def table3() -> Table:
    source = "bande:omniglot_clustering", "bande:omniglot"
    lines = [
        (label, [_as_in(*source, way=way, field=field, published=x) for way, x in figures.items()])
        for label, field in (("Purity", "purity"), ("NMI", "nmi"))
        for figures in [TABLE3[field]]
    ]
    return Table(
        title="Clustering without labels",
        headers=["Metric", *(f"{way}-way" for way in TABLE3["nmi"])],
        lines=lines,
        note="Our λ and σ are chosen on validation classes. The authors' code fixes λ at 20.",
    )


def _few_shot(title: str, table: ByMethod, semi: str) -> Table:
    presets = [f"omniglot{semi}_{k}shot" + ("" if n == 5 else f"_{n}way") for n, k in _TASKS]
    presets += [f"mini_imagenet{semi}_{shot}shot" for shot in (1, 5)]
    lines: list[Line] = []
    for label, figures in table.items():
        ours = _SEMI.get(label)  # The others are quoted.
        entries = [cell(f"{ours}:{preset}") if ours else Entry(None) for preset in presets]
        pairs = zip(entries, figures, strict=True)
        lines.append((label, [replace(entry, published=x) if x else "" for entry, x in pairs]))
    return Table(title=title, headers=["Method", *_COLUMNS], lines=lines)


def table4() -> Table:
    return _few_shot("Few-shot accuracy with all the labels", TABLE4, "")


def table5() -> Table:
    title = "Few-shot accuracy with 40% of the labels, unlabelled images and distractors"
    return _few_shot(title, TABLE5, "_semi")


def table6() -> Table:
    lines: list[Line] = []
    for (shot, classes, way), figures in TABLE6.items():
        run = f"protonet:omniglot_{shot}shot_batch{classes}_episode{way}"
        pairs = zip(_TASKS, figures, strict=True)
        cells = [cell(run, way=n, shot=k, published=figure) for (n, k), figure in pairs]
        lines.append((f"{shot}, {classes}, {way}", cells))
    return Table(
        title="ProtoNet on Omniglot, with gradients accumulated over episodes",
        headers=["Shot, batch-way, episode-way", *(f"{n}-way {k}-shot" for n, k in _TASKS)],
        lines=lines,
    )


def figure2a() -> Table:
    runs = _SWEPT | _MEMORY
    lines = [(name, _swept(run, "way_sweep", "way", _WAYS)) for name, run in runs.items()]
    for label, config in _PARAMETRIC.items():
        first = PlannedRun(f"{config}:omniglot", records=RECORDS)
        more = [
            PlannedRun(f"{first.preset}_{way}way", starts_from=first, records=RECORDS)
            for way in _WAYS[1:]
        ]
        lines.append((label, [Entry(run) for run in (first, *more)]))
    return Table(
        title="Accuracy by way on Omniglot, after training at 5 ways and 1 shot",
        headers=["Method", *map(str, _WAYS)],
        lines=lines,
        note=f"{_ONLY_A_PLOT} The last three methods get a new top layer for each way.",
        axis="way",
    )


def figure2b() -> Table:
    sweep = "mini_imagenet_shot_sweep"
    runs = {label: f"{config}:mini_imagenet_semi_1shot" for label, config in _SEMI.items()}
    tests = {
        label: (run.replace("mini_imagenet_semi_1shot", sweep), run) for label, run in runs.items()
    }
    tests["BANDE-C"] = (f"bande:{sweep}_cumulative",) * 2
    for label, config in (*_PARAMETRIC.items(), ("Kaiser et al. (2017)", "memory_network")):
        tests[label] = (f"{config}:{sweep}",) * 2
    tests["MAML at convergence"] = f"maml_retrained:{sweep}_converged", f"maml_retrained:{sweep}"
    return Table(
        title="Accuracy by shot on mini-ImageNet, after training at 5 ways and 1 shot",
        headers=["Method", *map(str, _SHOTS)],
        lines=[(name, [_as_in(*pair, shot=k) for k in _SHOTS]) for name, pair in tests.items()],
        note=_ONLY_A_PLOT,
        axis="shot",
    )


def figure3() -> Table:
    runs, shots = _SWEPT | _MEMORY | {"Supervised": "supervised:omniglot"}, (1, 5, 10)
    lines = {label: _swept(run, "all_classes", "shot", shots) for label, run in runs.items()}
    lines["BANDE"][-1] = replace(lines["BANDE"][-1], published=ALL_CLASSES)
    return Table(
        title="All 1,692 test classes of Omniglot at once",
        headers=["Method", *map(str, shots)],
        lines=list(lines.items()),
        note="The paper gives a plot, and one figure in its text.",
        axis="shot",
    )


def figure4() -> Table:
    return Table(
        title="Finding unknown classes on Omniglot: as many unknown as known",
        headers=["Method", *map(str, _WAYS)],
        lines=[(label, _swept(_SWEPT[label], "discovery", "way", _WAYS)) for label in _SEMI],
        note=f"{_ONLY_A_PLOT} Rejecting every image would score 50.",
        axis="way",
    )


def cifar() -> Table:
    lines = [
        (label, [cell(f"{label.lower()}:{data}", published=x) for data, x in figures.items()])
        for label, figures in CIFAR.items()
    ]
    headers = ["Method", "CIFAR-10", "CIFAR-100"]
    return Table(title="Many shots, with a Wide ResNet (section 4.2)", headers=headers, lines=lines)


# What the paper says in words, and the cells that test it.

_MATCHES = -0.5
"""For Omniglot's few-shot tests, in which the methods lie close together."""

_REN, _SNELL = "Ren et al. (2018)", "Snell et al. (2017)"
_TASK_NAMES = [f"{way}-way {shot}-shot" for way, shot in _TASKS]
_PLOT = "A plot"
# Episodes that the rivals can all face, so that their differences are paired.
_AT_100_WAYS = {"ways": (100,), "queries": 1, "unlabelled": 5, "distractors": 5, "episodes": 100}
_AT_10_SHOTS = {"shots": (10,), "queries": 5, "unlabelled": 5, "distractors": 5, "episodes": 100}


def _cells(table: Callable[[], Table]) -> dict[str, list[Entry]]:
    return {name: [x for x in cells if isinstance(x, Entry)] for name, cells in table().lines}


def _small(entry: Entry, change: str = "small") -> Entry:
    """The same test of the run's preset with a change that makes it cheaper."""

    def smaller(run: PlannedRun | None) -> PlannedRun | None:
        first = run and smaller(run.starts_from)
        return run and PlannedRun(f"{run.preset}_{change}", starts_from=first, records=RECORDS)

    return replace(entry, run=smaller(entry.run))


def _several_prototypes() -> list[Claim]:
    (proto, ours), (proto_moved, moved), (proto_plain, plain) = _cells(table2).values()
    makes = {name: cell(f"{name}:cars_by_make") for name in ("bande", "protonet")}
    neighbours = {
        "alphabets": (ours, cell("nearest_neighbour:omniglot_alphabets")),
        "Cars by make": (makes["bande"], cell("nearest_neighbour:cars_by_make")),
    }
    return [
        Claim(
            words="Several prototypes beat one where a class has several looks (Table 2)",
            comparisons={"alphabets": (ours, proto)},
        ),
        Claim(
            words="They do so on photographs",
            comparisons={"Cars by make": (makes["bande"], makes["protonet"])},
            evidence="None",
        ),
        Claim(
            words="On such classes, BANDE is as good as keeping every example (section 2)",
            comparisons=neighbours,
            least=-1.0,
            evidence="None",
        ),
        Claim(
            words="They carry over better from alphabets to characters (Table 2)",
            comparisons={"20-way": (moved, proto_moved)},
        ),
        Claim(
            words="From alphabets alone, they beat a ProtoNet that trained on characters (Table 2)",
            comparisons={"20-way": (moved, proto_plain)},
        ),
        Claim(
            words="They cost nothing where a class has one look (Tables 2 and 4)",
            comparisons={"20-way": (plain, proto_plain)},
            least=_MATCHES,
        ),
    ]


def _few_labels() -> list[Claim]:
    (hard,), (soft,), (ours,) = _cells(table1).values()
    semi, nmi = _cells(table5), _cells(table3)["NMI"]
    found = _cells(figure4)

    def on_omniglot(rival: str) -> dict[str, tuple[Entry, Entry]]:
        def cheaper(name: str) -> list[Entry]:
            first, *others = semi[name][: len(_TASKS)]
            whole = replace(first, run=cell(_SWEPT[name]).run)
            return [whole, *(_small(one, "brief") for one in others)]

        pairs = zip(cheaper("BANDE"), cheaper(rival), strict=True)
        return dict(zip(_TASK_NAMES, pairs, strict=True))

    return [
        Claim(
            words="Hard-soft clustering is the most accurate (Table 1)",
            comparisons={"hard-hard": (ours, hard), "soft-soft": (ours, soft)},
        ),
        Claim(
            words="A wide range of α gives like results (section 3)",
            comparisons={
                f"{alpha} against 0.1": (cell(f"bande:omniglot_alpha{alpha}"), ours)
                for alpha in (0.001, 0.9)
            },
            least=_MATCHES,
            evidence="None",
        ),
        Claim(
            words="With 40% of the labels, BANDE beats ProtoNet on Omniglot (Table 5)",
            comparisons=on_omniglot(_SNELL),
        ),
        Claim(
            words="It equals or beats soft k-means there (Table 5)",
            comparisons=on_omniglot(_REN),
            least=_MATCHES,
        ),
        Claim(
            words="It does so on mini-ImageNet (Table 5)",
            comparisons={_TASK_NAMES[0]: (_small(semi["BANDE"][4]), _small(semi[_REN][4]))},
            least=-1.0,
        ),
        Claim(
            words="It clusters unseen classes without any label, to the NMI of Table 3",
            comparisons={f"{one.way} classes": (one, one.published or 0) for one in nmi},
            least=-0.015,
        ),
        Claim(
            words="It finds unknown classes better than by rejecting every image (Figure 4)",
            comparisons={f"{one.way} + {one.way}": (one, 50.0) for one in found["BANDE"][1::2]},
            evidence=_PLOT,
        ),
        Claim(
            words="It does that better than soft k-means (Figure 4)",
            comparisons={
                f"{one.way} + {one.way}": (one, other)
                for one, other in zip(found["BANDE"][1::2], found[_REN][1::2], strict=True)
            },
            evidence=_PLOT,
        ),
    ]


def _many_ways() -> list[Claim]:
    at_100 = {name: cells[4].under(**_AT_100_WAYS) for name, cells in _cells(figure2a).items()}
    at_100 |= {name: _small(at_100[name]) for name in (*_PARAMETRIC, *_MEMORY)}
    whole = {name: cells[-1] for name, cells in _cells(figure3).items()}
    accumulated = replace(whole["BANDE"], run=cell("bande:omniglot_semi_1shot").run)
    wide, summed, narrow = (_small(row[2], "brief") for row in [*_cells(table6).values()][:3])

    def against(*rivals: str) -> dict[str, tuple[Entry, Entry]]:
        return {name: (at_100["BANDE"], at_100[name]) for name in rivals}

    return [
        Claim(
            words="At 100 ways, it holds up and parametric methods do not (Figure 2a)",
            comparisons=against("MAML", "Reptile", "Garcia & Bruna"),
            evidence=_PLOT,
        ),
        Claim(
            words="It is the best of the nonparametric methods there (Figure 2a)",
            comparisons=against(_REN, _SNELL, "Kaiser et al. (2017)"),
            evidence=_PLOT,
        ),
        *(
            Claim(
                words=f"It gets 75% of all 1,692 classes right (Figure 3), trained as {source}",
                comparisons={"10-shot": (one, ALL_CLASSES)},
                least=-1.5,
            )
            for source, one in (
                ("in the authors' code: one episode to an update", whole["BANDE"]),
                ("in the paper: eight", accumulated),
            )
        ),
        Claim(
            words="At 1,692 ways, it beats a supervised network that has all labels (Figure 3)",
            comparisons={"10-shot": (whole["BANDE"], whole["Supervised"])},
            evidence=_PLOT,
        ),
        Claim(
            words="Sixteen 5-way episodes to an update beat one (Table 6)",
            comparisons={"20-way": (summed, narrow)},
        ),
        Claim(
            words="They match one 20-way episode (Table 6)",
            comparisons={"20-way": (summed, wide)},
            least=_MATCHES,
        ),
    ]


def _many_shots() -> list[Claim]:
    by_shot = {name: list(map(_small, cells)) for name, cells in _cells(figure2b).items()}
    at_10 = {name: cells[3].under(**_AT_10_SHOTS) for name, cells in by_shot.items()}
    ours, softmax = (cell(f"{x}:mini_imagenet_many_shot") for x in ("bande", "supervised"))
    by_means = ours.under(head__name="protonet"), softmax.under(learner__readout="prototypes")
    return [
        Claim(
            words="Trained at 1 shot, BANDE gains from more (Figure 2b)",
            comparisons={"50 against 10": (by_shot["BANDE"][5], by_shot["BANDE"][3])},
            evidence=_PLOT,
        ),
        Claim(
            words="At 10 shots, MAML lags it (Figure 2b)",
            comparisons={
                "10 steps": (at_10["BANDE"], at_10["MAML"]),
                "converged": (at_10["BANDE"], at_10["MAML at convergence"]),
            },
            evidence=_PLOT,
        ),
        Claim(
            words="With hundreds of shots, it comes near a supervised network (section 4.2)",
            comparisons={"64 classes": (ours, softmax)},
            least=-5.6,
            evidence="94.4 against 95.1 (CIFAR-10); 75.6 against 81.2 (CIFAR-100)",
        ),
        Claim(
            words="By class means, their two embeddings are equally good (section 4.2)",
            comparisons={"64 classes": by_means},
            least=-1.5,
            evidence="None",
        ),
    ]


def claims() -> Scoreboard:
    return Scoreboard(
        title="The claims of the BANDE paper",
        claims=[*_several_prototypes(), *_few_labels(), *_many_ways(), *_many_shots()],
        note="Rows are on Omniglot, unless this note names other data. Table 5's runs at 5 ways "
        "and 1 shot have the whole schedule, with one episode to an update. Its other runs, and "
        "Table 6's, have a fifth of the schedule.\n\n"
        "MAML, Reptile and the graph and memory networks have as many updates as BANDE, and then "
        "1,000 for a new top layer where they need one. That is far less training than their "
        "authors gave them, so their figures are lower bounds (docs/baselines.md).\n\n"
        "Figure 2b and one row of Table 5 are on mini-ImageNet, at 42 pixels and a tenth of the "
        "schedule. MAML has 32 channels and all labels there, and BANDE 64 and 40%. MAML is "
        "transductive, so its lag is for this test's 5 queries to a class. With one, it scores "
        "63.6 ± 4.3, and no lag shows.\n\n"
        "The many-shot rows have mini-ImageNet's training classes at 32 pixels and a Conv4, in "
        "place of CIFAR and a WRN-28-10. There and on Cars by make, BANDE has the paper's α and σ "
        "for mini-ImageNet, untuned. With many shots it then scores as its class means do. On "
        "Cars its validation falls after 750 of 5,000 updates, and its clusters do the harm: on "
        "100 validation episodes they score 40.4, and class means of the same features 47.8.",
    )


TABLES = (
    *(table1, table2, table3, table4, table5, table6),
    *(figure2a, figure2b, figure3, figure4, cifar, claims),
)
