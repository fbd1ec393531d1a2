"""The docs' tables of measured accuracy. Each public function makes the table of its name."""

import json
import statistics
from typing import Any

from plan import (
    BASELINES,
    DISCOVERY,
    ENSEMBLES,
    HEAD_RECORDS,
    MAML,
    RATES,
    RECIPE,
    RIVALS,
    THRESHOLDS,
)
from records import NOT_RUN, cell, hours, lead, mean, measured, table, updates, variant

from anyway_jax.reports.comparison import Cell
from anyway_jax.reports.printed import BANDE_CIFAR, BANDE_TABLE3
from anyway_jax.reports.published import best_published, published_for
from anyway_jax.reports.tables import as_published

_SEMI: dict[str, Any] = {"unlabelled": 5}
_ALL: dict[str, Any] = {"protocol": "all_classes", "way": 1692, "shot": 10}
_MINI_MODELS = ("variadic-mini-imagenet", "amaml-mini-imagenet")
_PHOTO_TESTS = [(way, shot, 0) for way in (3, 5, 10) for shot in (1, 5)] + [(5, 1, 5), (5, 5, 5)]
_CHARACTER_MODELS = ("variadic-omniglot-2", "variadic-omniglot")
_ON_CHARACTERS = "Training on 60 to 120 ways, warped and mirrored images, a wider Conv4, 32 pixels"
_ON_PHOTOS = "Pre-training, augmentation, a wider Conv4, whitened features"
_WAYS = (5, 10, 20, 50, 100, 200)
_KNOWN = DISCOVERY["ways"]
_KNOWN_HEADERS = [f"{way} + {way} classes" for way in _KNOWN]
_HALVES = ("known_accuracy", "unknown_accuracy")


def _published(one: Cell | None) -> str:
    paper = published_for(one) if one else None
    return as_published(one, paper) if one and paper else ""


def _best(source: str = "", **test: Any) -> str:
    paper = best_published(source, **{"way": 5, "shot": 1, **test})
    return f"{100 * paper.value:.1f}" if paper else ""


def _bande_paper(test: dict[str, Any]) -> str:
    """The paper's figure on Omniglot, from its model for that test."""
    source = "BANDE, section 1" if test is _ALL else "BANDE, Table 4"
    return _best(source, dataset="omniglot", **test)


def headlines() -> str:
    rows = []
    for label, name, test, extras in (
        ("Omniglot, 20-way 1-shot", "variadic-omniglot-2", {"way": 20}, _ON_CHARACTERS),
        (
            "Omniglot, 1,692-way 10-shot",
            "variadic-omniglot-2",
            _ALL,
            "The same, and all labels where the paper has 40%",
        ),
        ("", "bande-omniglot", _ALL, "A cosine schedule"),
        ("mini-ImageNet, 5-way 1-shot", "variadic-mini-imagenet", {}, _ON_PHOTOS),
        ("", "amaml-mini-imagenet", {}, "The same, and a head that starts from prototypes"),
        ("mini-ImageNet, 5-way 5-shot", "variadic-mini-imagenet", {"shot": 5}, "As above"),
        ("", "amaml-mini-imagenet", {"shot": 5}, "As above"),
    ):
        paper = _bande_paper(test) if "omniglot" in name else _best(dataset="mini_imagenet", **test)
        rows.append([label, f"`{name}`", mean(cell(name, **test)), paper, extras])
    return table(
        ["Accuracy in %", "Shipped model", "Ours", "Papers", "What ours uses and theirs do not"],
        rows,
    )


def photographs() -> str:
    rows = []
    for way, shot, unlabelled in _PHOTO_TESTS:
        test = {"way": way, "shot": shot, "unlabelled": unlabelled}
        found = [cell(name, **test) for name in _MINI_MODELS]
        label = f"{way}-way {shot}-shot" + (", with unlabelled images" if unlabelled else "")
        figures = [measured(one) if one or not unlabelled else "" for one in found]
        rows.append([label, *figures, _best(dataset="mini_imagenet", **test)])
    return table(
        ["mini-ImageNet", *(f"`{name}`" for name in _MINI_MODELS), "The papers' own best"], rows
    )


def cars() -> str:
    rows = []
    for way, shot, _ in _PHOTO_TESTS[:6]:
        found = measured(cell("variadic-cars", way=way, shot=shot))
        rows.append([f"{way}-way {shot}-shot", found, _best(dataset="cars", way=way, shot=shot)])
    return table(["Stanford Cars", "`variadic-cars`", "The papers' own best"], rows)


def stages() -> str:
    rows = [
        [f"`{name}`", updates(name), hours(name), *(mean(cell(name, shot=shot)) for shot in (1, 5))]
        for name in (
            "pretrain-mini",
            *_MINI_MODELS,
            "pretrain-cars",
            "variadic-cars",
            "resnet12-mini",
        )
    ]
    return table(["Run", "Updates", "Hours", "5-way 1-shot", "5-way 5-shot"], rows)


def many_ways() -> str:
    rows = []
    for name, data, way in (
        ("amaml-unlimited-omniglot", "omniglot", 100),
        ("amaml-mini-imagenet", "cars", 40),
    ):
        one = cell(name, dataset=data, way=way)
        rows.append(
            [
                f"`{name}`",
                f"{data}, {way}-way 1-shot",
                measured(one),
                f"{100 / way:.1f}",
                hours(name),
            ]
        )
    return table(["Run", "Test", "Measured", "Chance", "Hours"], rows)


def heads() -> str:
    rows = []
    for record in json.loads(HEAD_RECORDS.read_bytes()).values():
        found = {test: 100 * accuracy for test, (accuracy, _) in record["tests"].items()}
        pairs = [(found[f"balanced_{k}shot"], found[f"dirichlet_{k}shot"]) for k in (1, 5)]
        rows.append(
            [
                f"`{record['head']}`",
                ", ".join(f"{key}={value:g}" for key, value in record["settings"].items()),
                "transductive" if record["transductive"] else "inductive",
                " / ".join(f"{even:.1f}" for even, _ in pairs),
                " / ".join(f"{uneven:.1f}" for _, uneven in pairs),
                " / ".join(f"{uneven - even:+.1f}" for even, uneven in pairs),
                f"{found['meta_dataset']:.1f}",
                f"{record['seconds']:.0f}",
            ]
        )
    tests = ["Balanced", "Dirichlet(2)", "Change", "Meta-Dataset"]
    return table(["Head", "Settings", "Kind", *tests, "Seconds"], rows)


def rivals() -> str:
    rows = []
    for name, (method, form, _) in RIVALS.items():
        found = [(cell(name, way=way), cell("rival-maml-fixed", way=way)) for way in (5, 10)]
        leads = ["" if name == "rival-maml-fixed" else lead(*pair) for pair in found]
        figures = [
            text for (one, _), by in zip(found, leads, strict=True) for text in (measured(one), by)
        ]
        rows.append([method, form, *figures])
    return table(["Method", "Trained", "5-way", "Difference", "10-way", "Difference"], rows)


def variadic() -> str:
    tests: list[dict[str, Any]] = [{"way": n, "shot": k} for n in (5, 20) for k in (1, 5)]
    rows = [
        [
            f"{test['way']:,}-way {test['shot']}-shot",
            *(measured(cell(name, **test)) for name in _CHARACTER_MODELS),
            _bande_paper(test),
        ]
        for test in (*tests, _ALL)
    ]
    names = [f"`{name}`" for name in _CHARACTER_MODELS]
    return table(["Test", *names, "The paper's own best, a model per test"], rows)


def recipe() -> str:
    tests: list[dict[str, Any]] = [{"way": 20}, _ALL | {"way": 688}]
    rows = [
        [change, *(measured(cell(name, split="val", **test)) for test in tests)]
        for name, (change, _) in RECIPE.items()
    ]
    return table(["On validation classes", "20-way 1-shot", "688-way 10-shot"], rows)


def bande_losses() -> str:
    tests: dict[str, dict[str, Any]] = {
        "5-way": {"unlabelled": 5},
        "100-way": {"unlabelled": 5, "way": 100},
        "1,692-way 10-shot": {"protocol": "all_classes", "way": 1692, "shot": 10},
    }
    runs = {"The nearest cluster of each class": "bande-paper", "All clusters": "bande-algorithm1"}
    rows = [
        [loss, f"`{name}`", updates(name), *(measured(cell(name, **x)) for x in tests.values())]
        for loss, name in runs.items()
    ]
    return table(["Loss", "Run", "Updates", *tests], rows)


def ways() -> str:
    lines = [
        (name, "none", {}) for name in (*_CHARACTER_MODELS, "bande-omniglot", "protonet-omniglot")
    ]
    lines += [(name, "5 per class", _SEMI) for name in ("bande-omniglot", "soft-kmeans-omniglot")]
    rows = [
        [f"`{name}`", label, *(mean(cell(name, way=way, **test)) for way in _WAYS)]
        for name, label, test in [
            *lines,
            *((name, "none", {}) for name in ("amaml-unlimited-omniglot", "amaml-unlimited")),
        ]
    ]
    return table(["Run", "Unlabelled images", *(f"{way}-way" for way in _WAYS)], rows)


def clustering() -> str:
    rows = []
    for name in ("bande-omniglot", _CHARACTER_MODELS[0]):
        for way, purity in BANDE_TABLE3["purity"].items():
            one = cell(name, protocol="clustering", way=way, shot=0, unlabelled=5)
            paper = f"{_published(one)} / {purity}" if _published(one) else ""
            others = [mean(one, "purity", "{:.3f}", 1), mean(one, "clusters", scale=1)]
            rows.append([f"`{name}`", str(way), measured(one), *others, paper])
    return table(["Run", "Classes", "NMI", "Purity", "Clusters", "Published NMI / purity"], rows)


def _discovered(name: str, settings: dict[str, Any], split: str = "test") -> list[Cell | None]:
    test = {"protocol": "discovery", "unlabelled": 5, "split": split}
    return [cell(name, settings, way=way, **test) for way in _KNOWN]


def _halves(one: Cell | None) -> str:
    return " / ".join(mean(one, half) for half in _HALVES)


def thresholds() -> str:
    rows = []
    for threshold in THRESHOLDS:
        found = _discovered(_CHARACTER_MODELS[0], {"threshold": threshold}, "val")
        scores = [one.mean(half) for one in found if one for half in _HALVES]
        overall = f"{100 * statistics.fmean(scores):.1f}" if scores else NOT_RUN
        rows.append([str(threshold), *map(_halves, found), overall])
    return table(["λ, on validation classes", *_KNOWN_HEADERS, "Mean"], rows)


def discovery() -> str:
    rows = []
    for name, label, settings in (
        ("bande-omniglot", "The paper's, as trained", {}),
        ("bande-omniglot", "The paper's, with σ_u = σ_l", {"unlabelled_variance": None}),
        ("bande-omniglot", "The default head", {"head": "bande"}),
        ("variadic-omniglot", "The paper's, with σ_u = σ_l", {}),
        ("variadic-omniglot-2", "A fixed λ, as trained", {}),
    ):
        rows.append([f"`{name}`", label, *map(_halves, _discovered(name, settings))])
    return table(["Run", "λ and σ", *_KNOWN_HEADERS], rows)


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


def many_shot() -> str:
    test: dict[str, Any] = {"protocol": "many_shot", "way": 64, "shot": 480}
    by_means = {"BANDE": {"head": "protonet"}, "Supervised": {"readout": "prototypes"}}
    rows = []
    for method, settings in by_means.items():
        name = f"{method.lower()}-many-shot"
        found = [measured(cell(name, one, **test)) for one in ({}, settings)]
        published = " / ".join(map(str, BANDE_CIFAR[method].values()))
        rows.append([method, f"`{name}`", updates(name), *found, published])
    headers = ["Its own classifier", "Class means", "Published on CIFAR-10 / 100"]
    return table(["Method", "Run", "Updates", *headers], rows)


def baselines() -> str:
    rows = []
    for config in BASELINES:
        name = f"short-{config}"
        figures = [measured(cell(f"{name}-untrained")), measured(cell(name))]
        rows.append([f"`{config}`", updates(name), *figures])
    return table(["Config", "Updates", "Untrained", "Trained"], rows)
