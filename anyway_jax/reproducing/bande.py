"""The tables and plots of the BANDE paper (Allen et al.)."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from anyway_jax.reports import printed
from anyway_jax.reproducing.layout import Entry, Layout, Line, test_of

_WAYS, _SHOTS = (5, 10, 20, 50, 100, 200), (1, 2, 5, 10, 20, 50)
_TASKS = ((5, 1), (5, 5), (20, 1), (20, 5))
_COLUMNS = [f"Omniglot {way}-way {shot}-shot" for way, shot in _TASKS]
_COLUMNS += [f"mini-ImageNet 5-way {shot}-shot" for shot in (1, 5)]
_PLOT = "The paper gives only a plot."
_SEMI = {"BANDE": "bande", "Ren et al. (2018)": "soft_kmeans", "Snell et al. (2017)": "protonet"}
_SWEPT = {label: f"{config}:omniglot" for label, config in _SEMI.items()}
_SWEPT |= {"BANDE-C": "bande:omniglot_cumulative", "BANDE-C as printed": "bande:omniglot_printed"}
_SWEPT |= {"Cumulative ProtoNet": "protonet:omniglot_cumulative"}
_MEMORY = {"Kaiser et al. (2017)": "memory_network:omniglot"}
_PARAMETRIC = {"MAML": "maml_retrained", "Reptile": "reptile", "Garcia & Bruna": "graph_network"}


def _as_in(preset: str, run: str, **cell: Any) -> Entry:
    """The run, under another preset's test."""
    return Entry(run=run, test=test_of(preset, run), **cell)


def _swept(label: str, run: str, sweep: str, axis: str, places: Sequence[int]) -> Line:
    test = test_of(f"bande:omniglot_{sweep}", "bande:omniglot")
    return label, [Entry(**{"run": run, "test": test, axis: place}) for place in places]  # type: ignore[arg-type]


def table1() -> Layout:
    runs = {"Hard-Hard": "_hard_hard", "Soft-Soft": "_soft_soft", "BANDE (Hard-Soft)": ""}
    pairs = zip(runs.items(), printed.BANDE_TABLE1, strict=True)
    return Layout(
        title="Kinds of clustering, on semi-supervised 5-way 1-shot Omniglot",
        headers=["Clustering", "Accuracy"],
        lines=[
            (label, [Entry(run=f"bande:omniglot{end}", published=x)]) for (label, end), x in pairs
        ],
    )


def table2() -> Layout:
    lines: list[Line] = []
    for (label, preset, tested), figures in zip(
        (
            ("Alphabet → Alphabet", "alphabets", "alphabets"),
            ("Alphabet → Chars (20-way)", "alphabets", "alphabets_to_characters"),
            ("Chars → Chars (20-way)", "1shot_20way", "1shot_20way"),
        ),
        printed.BANDE_TABLE2,
        strict=True,
    ):
        cells = [
            _as_in(f"{config}:omniglot_{tested}", f"{config}:omniglot_{preset}", published=figure)
            for config, figure in zip(("protonet", "bande"), figures, strict=True)
        ]
        lines.append((label, cells))
    headers = ["Training → testing", "Proto. Nets", "BANDE"]
    return Layout(title="Alphabets and characters", headers=headers, lines=lines)


def table3() -> Layout:
    source = "bande:omniglot_clustering", "bande:omniglot"
    lines = [
        (label, [_as_in(*source, way=way, field=field, published=x) for way, x in figures.items()])
        for label, field in (("Purity", "purity"), ("NMI", "nmi"))
        for figures in [printed.BANDE_TABLE3[field]]
    ]
    return Layout(
        title="Clustering without labels",
        headers=["Metric", *(f"{way}-way" for way in printed.BANDE_TABLE3["nmi"])],
        lines=lines,
        note="Our λ and σ are chosen on validation classes. The authors' code fixes λ at 20.",
    )


def _few_shot(title: str, table: printed.ByMethod, semi: str) -> Layout:
    presets = [f"omniglot{semi}_{k}shot" + ("" if n == 5 else f"_{n}way") for n, k in _TASKS]
    presets += [f"mini_imagenet{semi}_{shot}shot" for shot in (1, 5)]
    lines: list[Line] = []
    for label, figures in table.items():
        runs = [f"{_SEMI[label]}:{preset}" if label in _SEMI else None for preset in presets]
        pairs = zip(runs, figures, strict=True)
        lines.append((label, [Entry(run=run, published=x) if x else None for run, x in pairs]))
    return Layout(title=title, headers=["Method", *_COLUMNS], lines=lines)


def table4() -> Layout:
    return _few_shot("Few-shot accuracy with all the labels", printed.BANDE_TABLE4, "")


def table5() -> Layout:
    title = "Few-shot accuracy with 40% of the labels, unlabelled images and distractors"
    return _few_shot(title, printed.BANDE_TABLE5, "_semi")


def table6() -> Layout:
    lines: list[Line] = []
    for (shot, classes, way), figures in printed.BANDE_TABLE6.items():
        run = f"protonet:omniglot_{shot}shot_batch{classes}_episode{way}"
        pairs = zip(_TASKS, figures, strict=True)
        cells = [Entry(run=run, way=n, shot=k, published=figure) for (n, k), figure in pairs]
        lines.append((f"{shot}, {classes}, {way}", cells))
    return Layout(
        title="ProtoNet on Omniglot, with gradients accumulated over episodes",
        headers=["Shot, batch-way, episode-way", *(f"{n}-way {k}-shot" for n, k in _TASKS)],
        lines=lines,
    )


def figure2a() -> Layout:
    lines = [_swept(*pair, "way_sweep", "way", _WAYS) for pair in (_SWEPT | _MEMORY).items()]
    for label, config in _PARAMETRIC.items():
        first = f"{config}:omniglot"
        more = [Entry(run=f"{first}_{way}way", starts_from=first) for way in _WAYS[1:]]
        lines.append((label, [Entry(run=first), *more]))
    return Layout(
        title="Accuracy by way on Omniglot, after training at 5 ways and 1 shot",
        headers=["Method", *map(str, _WAYS)],
        lines=lines,
        note=f"{_PLOT} The last three methods get a new top layer for each way.",
        axis="way",
    )


def figure2b() -> Layout:
    sweep = "mini_imagenet_shot_sweep"
    runs = {label: f"{config}:mini_imagenet_semi_1shot" for label, config in _SEMI.items()}
    tests = {
        label: (run.replace("mini_imagenet_semi_1shot", sweep), run) for label, run in runs.items()
    }
    tests["BANDE-C"] = (f"bande:{sweep}_cumulative",) * 2
    for label, config in (*_PARAMETRIC.items(), ("Kaiser et al. (2017)", "memory_network")):
        tests[label] = (f"{config}:{sweep}",) * 2
    tests["MAML at convergence"] = f"maml_retrained:{sweep}_converged", f"maml_retrained:{sweep}"
    return Layout(
        title="Accuracy by shot on mini-ImageNet, after training at 5 ways and 1 shot",
        headers=["Method", *map(str, _SHOTS)],
        lines=[(name, [_as_in(*pair, shot=k) for k in _SHOTS]) for name, pair in tests.items()],
        note=_PLOT,
        axis="shot",
    )


def figure3() -> Layout:
    runs, shots = _SWEPT | _MEMORY | {"Supervised": "supervised:omniglot"}, (1, 5, 10)
    lines = [_swept(label, run, "all_classes", "shot", shots) for label, run in runs.items()]
    *others, last = lines[0][1]
    lines[0] = "BANDE", [*others, last and replace(last, published=printed.BANDE_ALL_CLASSES)]
    return Layout(
        title="All 1,692 test classes of Omniglot at once",
        headers=["Method", *map(str, shots)],
        lines=lines,
        note="The paper gives a plot, and one figure in its text.",
        axis="shot",
    )


def figure4() -> Layout:
    return Layout(
        title="Finding unknown classes on Omniglot: as many unknown as known",
        headers=["Method", *map(str, _WAYS)],
        lines=[_swept(label, _SWEPT[label], "discovery", "way", _WAYS) for label in _SEMI],
        note=f"{_PLOT} Rejecting every image would score 50.",
        axis="way",
    )


def cifar() -> Layout:
    lines = [
        (label, [Entry(run=f"{label.lower()}:{data}", published=x) for data, x in figures.items()])
        for label, figures in printed.BANDE_CIFAR.items()
    ]
    headers = ["Method", "CIFAR-10", "CIFAR-100"]
    return Layout(
        title="Many shots, with a Wide ResNet (section 4.2)", headers=headers, lines=lines
    )


LAYOUTS: dict[str, Callable[[], Layout]] = {
    one.__name__: one
    for one in (
        table1,
        table2,
        table3,
        table4,
        table5,
        table6,
        figure2a,
        figure2b,
        figure3,
        figure4,
        cifar,
    )
}
