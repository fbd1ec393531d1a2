"""The docs' tables of measured accuracy. Each public function makes the table of its name."""

from typing import Any

from plan import BASELINES, ENSEMBLES, MAML, RATES
from records import NOT_RUN, cell, lead, mean, measured, table, updates, variant

from anyway_jax.reporting.comparison import Cell
from anyway_jax.reporting.published import published_for
from anyway_jax.reporting.tables import as_published, figure

_SEMI: dict[str, Any] = {"unlabelled": 5}
_ALL: dict[str, Any] = {"protocol": "all_classes", "way": 1692, "shot": 10}
_ALPHABETS: dict[str, Any] = {"way": 10, "subclasses": 10}
_WAYS = (5, 10, 20, 50, 100, 200)


def _published(one: Cell | None) -> str:
    paper = published_for(one) if one else None
    return as_published(one, paper) if one and paper else ""


def _verdict(one: Cell | None, target: float | None) -> str:
    if one is None or target is None:
        return ""
    scale = 1 if one.condition.metric == "nmi" else 100
    short = target / scale - one.mean()
    return f"{target:g}, " + (f"**missed** by {figure(one, short)}" if short > 0 else "met")


def headlines() -> str:
    tests = ({}, {"way": 20}, _ALL)
    rows = [
        [f"`{name}`", *(mean(cell(name, **test)) for test in tests)]
        for name in ("variadic-omniglot", "bande-omniglot")
    ]
    rows.append(["The BANDE paper, a model per column", "98.4", "95.1", "75"])
    return table(
        ["Omniglot, accuracy in %", "5-way 1-shot", "20-way 1-shot", "1,692-way 10-shot"], rows
    )


def variadic() -> str:
    tests = (
        ("5-way 1-shot", {}, "98.4", 98.4),
        ("5-way 5-shot", {"shot": 5}, "99.5", None),
        ("20-way 1-shot", {"way": 20}, "95.1", 96.5),
        ("20-way 5-shot", {"way": 20, "shot": 5}, "98.6", None),
        ("1,692-way 10-shot", _ALL, "75", 82),
    )
    rows = []
    for label, test, paper, target in tests:
        one = cell("variadic-omniglot", **test)
        rows.append([label, measured(one), paper, _verdict(one, target)])
    return table(["Test", "Measured", "The paper's separate models", "Target"], rows)


def bande() -> str:
    lines = (
        ("Semi-supervised 5-way 1-shot", "bande-omniglot", _SEMI, 98.2),
        ("", "soft-kmeans-omniglot", _SEMI, None),
        ("", "protonet-omniglot", _SEMI, None),
        ("", "bande-halving", _SEMI, 98.2),
        ("All 1,692 classes, 10-shot", "bande-omniglot", _ALL, 73),
        ("", "protonet-omniglot", _ALL, None),
        ("", "supervised-omniglot", _ALL, None),
        ("", "bande-halving", _ALL, 73),
        ("Supervised 20-way 1-shot", "bande-20way", {"way": 20}, 94.1),
        ("10 alphabets", "bande-alphabets", _ALPHABETS, 89.2),
        ("", "protonet-alphabets", _ALPHABETS, None),
        ("", "neighbour-alphabets", _ALPHABETS, None),
        ("Then 20-way characters", "bande-alphabets", {"way": 20}, 93.3),
        ("", "protonet-alphabets", {"way": 20}, None),
        ("", "neighbour-alphabets", {"way": 20}, None),
        ("Clustering variants, semi-supervised", "hard-soft", _SEMI, None),
        ("", "hard-hard", _SEMI, None),
        ("", "soft-soft", _SEMI, None),
    )
    rows = []
    for label, name, test, target in lines:
        one = cell(name, **test)
        figures = [measured(one), _published(one), _verdict(one, target)]
        rows.append([label, f"`{name}`", updates(name), *figures])
    return table(["Test", "Run", "Updates", "Measured", "Published", "Target"], rows)


def ways() -> str:
    lines = [
        (name, "none", {}) for name in ("variadic-omniglot", "bande-omniglot", "protonet-omniglot")
    ]
    lines += [(name, "5 per class", _SEMI) for name in ("bande-omniglot", "soft-kmeans-omniglot")]
    rows = [
        [f"`{name}`", label, *(mean(cell(name, way=way, **test)) for way in _WAYS)]
        for name, label, test in [*lines, ("amaml-unlimited", "none", {})]
    ]
    return table(["Run", "Unlabelled images", *(f"{way}-way" for way in _WAYS)], rows)


def clustering() -> str:
    rows = []
    for name, targets in (
        ("bande-omniglot", (0.93, 0.88, 0.85)),
        ("variadic-omniglot", [None] * 3),
    ):
        for way, target in zip((10, 100, 200), targets, strict=True):
            one = cell(name, protocol="clustering", way=way, shot=0, unlabelled=5)
            others = [mean(one, "purity", "{:.3f}", 1), mean(one, "clusters", scale=1)]
            figures = [measured(one), _published(one), _verdict(one, target)]
            rows.append([f"`{name}`", str(way), *figures, *others])
    return table(["Run", "Classes", "NMI", "Published", "Target", "Purity", "Clusters"], rows)


def discovery() -> str:
    rows, sizes = [], (5, 20, 100)
    for name, label, settings in (
        ("bande-omniglot", "5, as trained", {}),
        ("bande-omniglot", "σ_l", {"unlabelled_variance": None}),
        ("variadic-omniglot", "σ_l", {}),
    ):
        found = [cell(name, settings, protocol="discovery", way=n, unlabelled=5) for n in sizes]
        halves = [
            f"{mean(one, 'known_accuracy')} / {mean(one, 'unknown_accuracy')}" for one in found
        ]
        rows.append([f"`{name}`", label, *halves])
    return table(["Run", "σ_u", *(f"{n} + {n} classes" for n in sizes)], rows)


def any_way() -> str:
    rows = []
    for way in (3, 5, 10):
        ours, fixed = cell("any-way", way=way), cell(f"fixed-{way}", way=way)
        longer = cell("amaml-omniglot", way=way)
        rows.append(
            [str(way), measured(fixed), measured(ours), lead(ours, fixed), measured(longer)]
        )
    longer_run = f"`amaml-omniglot`, {updates('amaml-omniglot')} updates"
    return table(["Way", "Fixed-way", "Any-way", "Any-way's lead", longer_run], rows)


def tuning() -> str:
    def score(name: str) -> str:
        found = [cell(name, split="val", way=way) for way in (3, 5, 10)]
        means = [one.mean() for one in found if one]
        return f"{100 * sum(means) / len(means):.1f}" if means else NOT_RUN

    rows = []
    for model in MAML:
        chosen = variant(model)
        rate = str(chosen.config["learner.inner_rate"]) if chosen else NOT_RUN
        rows.append([f"`{model}`", *(score(f"tuning-{model}-{one}") for one in RATES), rate])
    return table(["Model", *(f"Rate {rate}" for rate in RATES), "Chosen"], rows)


def ensembles() -> str:
    found = [cell("amaml-omniglot", {"ensemble_size": size}) for size in ENSEMBLES]
    headers = ["Assignments that vote", *map(str, ENSEMBLES)]
    return table(headers, [["5-way 1-shot", *(mean(one, form="{:.2f}") for one in found)]])


def semantic() -> str:
    rows = []
    for plain, prefix, test in (
        ("any-way-seed0", "any-way", {}),
        ("protonet-plain", "protonet", _SEMI),
    ):
        reference = cell(plain, **test)
        found = [cell(f"{prefix}-{part}", **test) for part in ("semantic", "mixup")]
        leads = [lead(one, reference) for one in found]
        rows.append([f"`{prefix}`", updates(plain), measured(reference), *leads])
    return table(["Method", "Updates", "Plain", "With the semantic loss", "And mixup"], rows)


def mini_imagenet() -> str:
    rows = []
    for name in ("bande-mini", "amaml-mini"):
        found = [cell(name, dataset=data) for data in ("mini_imagenet", "cars")]
        figures = [text for one in found for text in (measured(one), _published(one))]
        rows.append([f"`{name}`", updates(name), *figures])
    return table(["Run", "Updates", "mini-ImageNet", "Published", "Cars", "Published"], rows)


def baselines() -> str:
    rows = []
    for config in BASELINES:
        name = f"short-{config}"
        figures = [measured(cell(f"{name}-untrained")), measured(cell(name))]
        rows.append([f"`{config}`", updates(name), *figures])
    return table(["Config", "Updates", "Untrained", "Trained"], rows)
