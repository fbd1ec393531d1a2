"""The manual's tables of measured accuracy, as the runs and tests behind their cells.

    anyway-jax reproduce results/tables.py:ways --tables-only   # from the records
    anyway-jax reproduce results/tables.py:bande_losses --only=bande-paper --workdir=again

`--record=results/runs` replaces the records of those runs, and for a shipped model
`--record=anyway_jax/weights` does. results/publish.py then rewrites the manual.
"""

import functools
import json
import statistics
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from anyway_jax.reports import any_way as any_way_paper
from anyway_jax.reports import bande, published
from anyway_jax.reports.comparison import Condition, difference, interval
from anyway_jax.runs.jobs import Changes
from anyway_jax.runs.plan import Derived, Entry, Found, Line, PlannedRun, Table

HERE = Path(__file__).parent


def run(name: str, preset: str, changes: Changes | None = None, **more: Any) -> PlannedRun:
    return PlannedRun(preset, changes or {}, name, **{"records": HERE / "runs", **more})


def ship(name: str, *arguments: Any, **more: Any) -> PlannedRun:
    return run(name, *arguments, ships_as=name, **more)


def keys(**values: Any) -> dict[str, Any]:
    """Write the dots of keys as two underscores."""
    return {key.replace("__", "."): value for key, value in values.items()}


# The runs that several tables share

PAPER_SIGMAS = keys(learner__alpha=0.1, learner__unlabelled_variance=5.0)
PAPER_SIGMAS |= keys(eval__learner__unlabelled_variance=None)
TRANSDUCTIVE = keys(learner__transductive=True)
# Twice the authors' learning rate, falling along a cosine in place of their halving.
COSINE = keys(train__steps=20_000, optimizer__decay_steps=20_000, eval__episodes=2000)
COSINE |= keys(optimizer__learning_rate=2e-3, optimizer__schedule="cosine")

PROTOTYPES = run("prototypes-omniglot", "variadic:omniglot_prototypes", keys(eval__split="val"))
VARIADIC = ship("variadic-omniglot", "variadic:omniglot_2", starts_from=PROTOTYPES)
SMALL = ship("variadic-omniglot-small", "variadic:omniglot", PAPER_SIGMAS)
BANDE = ship("bande-omniglot", "bande:omniglot", COSINE)
PROTONET = run("protonet-omniglot", "protonet:omniglot", COSINE)
AMAML = ship(
    "amaml-omniglot", "amaml:omniglot", TRANSDUCTIVE | {"eval.learner.transductive": False}
)
UNLIMITED = run("amaml-unlimited", "amaml:omniglot_unlimited", TRANSDUCTIVE)
PRETRAIN_MINI = run("pretrain-mini", "pretrain:mini_imagenet")
VARIADIC_MINI = ship("variadic-mini-imagenet", "variadic:mini_imagenet", starts_from=PRETRAIN_MINI)
AMAML_MINI = ship("amaml-mini-imagenet", "amaml:mini_imagenet")
AMAML_PAPER_CARS = ship("amaml-paper-cars", "amaml:cars_1shot")
AMAML_PAPER_MINI = ship("amaml-paper-mini-imagenet", "amaml:mini_imagenet_1shot")
PRETRAIN_CARS = run("pretrain-cars", "pretrain:cars")
VARIADIC_CARS = run("variadic-cars", "variadic:cars", starts_from=PRETRAIN_CARS)
MAML = {"any-way": "amaml:omniglot", "fixed-3": "fmaml:omniglot_3way", "fixed-5": "fmaml:omniglot"}
MAML |= {"fixed-10": "fmaml:omniglot_10way"}


def short_maml(model: str, name: str = "", variant: str = "", **changes: Any) -> PlannedRun:
    """One of the models in `MAML`. The inner rate is the one that validates best for all four."""
    own = keys(train__steps=1000, learner__inner_rate=0.1) | TRANSDUCTIVE
    own |= keys(val__ways=(3, 5, 10)) if model == "any-way" else {}
    return run(name or model, MAML[model] + variant, own | keys(**changes))


# Their further tests

WAYS, KNOWN = (5, 10, 20, 50, 100, 200), (5, 20, 100)
LABELLED_ONLY = {"unlabelled": 0, "distractors": 0}
FEW_WAYS = {**LABELLED_ONLY, "ways": (5, 20), "shots": (1, 5), "queries": 15}
MANY_WAYS = {**LABELLED_ONLY, "ways": WAYS, "shots": 1, "queries": 5, "episodes": 200}
SEMI_WAYS = {"ways": WAYS[1:], "episodes": 100}
ALL_CLASSES = {"protocols": "all_classes", "shots": (1, 5, 10), "queries": 10, "episodes": 20}
CLUSTERING = {"protocols": "clustering", "ways": (10, 100, 200), "episodes": 100}
DISCOVERY = {"protocols": "discovery", "ways": KNOWN, "shots": 1, "episodes": 100}
TASKS = [(way, shot) for way in (3, 5, 10) for shot in (1, 5)]


def at(trained: PlannedRun, way: int | None = 5, shot: int | None = 1, **test: Any) -> Entry:
    return Entry(trained, way=way, shot=shot).under(**test)


def all_classes(trained: PlannedRun, **test: Any) -> Entry:
    return at(trained, None, 10, **ALL_CLASSES | test)


# The kinds of cell


def shown(text: Callable[..., str]) -> Callable[..., Derived]:
    return lambda *entries: Derived(text, entries)


def average(found: Found, field: str = "accuracy") -> float:
    return statistics.fmean(row[field] for row in found.rows)


@shown
def measured(found: Found) -> str:
    """The mean and its interval, with the deviation over seeds if there are several."""
    values = [100 * row["accuracy"] for row in found.rows]
    spread = f" (SD {statistics.stdev(values):.2f})" if len(values) > 1 else ""
    return f"{statistics.fmean(values):.2f} ± {100 * interval(found.rows):.2f}{spread}"


@shown
def lead(ours: Found, reference: Found) -> str:
    """The paired difference, over the seeds that both have."""
    by = difference(*zip(*zip(ours.rows, reference.rows, strict=False), strict=True))
    seeds = f" (over seeds ± {100 * by.seed_ci95:.2f})" if by.seed_ci95 else ""
    return f"{100 * by.mean:+.2f} ± {100 * by.ci95:.2f}{seeds}"


@shown
def hours(found: Found) -> str:
    """The time of the run's own updates, compiling included, by its log."""
    rows = [row for row in found.records[0].metrics if row["split"] == "train"]
    counts = np.diff([0, *(row["step"] for row in rows)])
    return f"{counts @ [row['seconds_per_step'] for row in rows] / 3600:.2f}"


HALVES = ("known_accuracy", "unknown_accuracy")
mean = shown(lambda *found: f"{100 * statistics.fmean(map(average, found)):.1f}")
halves = shown(lambda found: " / ".join(f"{100 * average(found, x):.1f}" for x in HALVES))
updates = shown(lambda found: f"{found.records[0].updates:,}")


def best(dataset: str, way: int, shot: int, source: str = "", **test: Any) -> str:
    """The best figure of any method in a test, from the tables whose name begins with `source`."""
    test = {"protocol": "episodic", "split": "test", "fingerprint": "", **test}
    condition = Condition(dataset=dataset, way=way, shot=shot, **test)
    figures = [one for one in published.figures() if one.source.startswith(source)]
    values = [one.value for one in figures if one.is_of(condition)]
    return f"{100 * max(values):.1f}" if values else ""


def named(trained: PlannedRun) -> str:
    return f"`{trained.name}`"


# The tables


def headlines() -> Table:
    whole, characters = f"{bande.ALL_CLASSES:.1f}", best("omniglot", 20, 1, "BANDE, Table 4")
    photos = {shot: best("mini_imagenet", 5, shot) for shot in (1, 5)}
    lines = [
        ("mini-ImageNet, 5-way 1-shot", at(AMAML_MINI), photos[1], "Pre-training, augmentation"),
        ("mini-ImageNet, 5-way 5-shot", at(VARIADIC_MINI, 5, 5), photos[5], "The same"),
        ("Omniglot, 20-way 1-shot", at(VARIADIC, 20), characters, "More ways, augmentation"),
        ("Omniglot, 1,692-way 10-shot", all_classes(VARIADIC), whole, "Also all labels"),
        ("", all_classes(BANDE), whole, "Only a cosine schedule"),
    ]
    return Table(
        title="The shipped models beside the papers",
        headers=["Accuracy in %", "Shipped model", "Ours", "Papers", "Ours adds, among others"],
        lines=[(label, [named(entry.run), mean(entry), *rest]) for label, entry, *rest in lines],
    )


def paper_models() -> Table:
    ways = (3, 5, 10)
    lines: list[Line] = []
    for model, data in ((AMAML_PAPER_CARS, "cars"), (AMAML_PAPER_MINI, "mini_imagenet")):
        printed = any_way_paper.TABLES_2_3[data, data][1]
        lines.append((named(model), [measured(at(model, way)) for way in ways]))
        lines.append(("The paper's Table 2", [f"{figure:.2f}" for figure in printed]))
    headers = ["At 1 shot, in %", *(f"{way} ways" for way in ways)]
    return Table(title="Any-way MAML by the paper's method", headers=headers, lines=lines)


def photographs() -> Table:
    models, pile = (VARIADIC_MINI, AMAML_MINI), {"unlabelled": 5, "distractors": 5}
    lines: list[Line] = []
    for way, shot in TASKS:
        ours = [measured(at(model, way, shot)) for model in models]
        lines.append((f"{way}-way {shot}-shot", [*ours, best("mini_imagenet", way, shot)]))
    for shot in (1, 5):
        semi = measured(at(VARIADIC_MINI, 5, shot, ways=5, **pile))
        label = f"5-way {shot}-shot, with unlabelled images"
        lines.append((label, [semi, "", best("mini_imagenet", 5, shot, **pile)]))
    headers = ["mini-ImageNet", *map(named, models), "The papers' own best"]
    return Table(title="One model for every way and shot", headers=headers, lines=lines)


def cars() -> Table:
    return Table(
        title="One model for every way and shot",
        headers=["Stanford Cars", named(VARIADIC_CARS), "The papers' own best"],
        lines=[
            (f"{n}-way {k}-shot", [measured(at(VARIADIC_CARS, n, k)), best("cars", n, k)])
            for n, k in TASKS
        ],
    )


def stages() -> Table:
    small = keys(train__steps=1000, optimizer__decay_steps=1000, val__every=1000)
    small |= keys(encoder__name="resnet12", encoder__channels=16)
    small |= keys(train__stage_sizes=(32, 48), train__stage_steps=(600, 340))
    resnet = run("resnet12-mini", "pretrain:mini_imagenet", small)
    lines = []
    for one in (PRETRAIN_MINI, VARIADIC_MINI, AMAML_MINI, PRETRAIN_CARS, VARIADIC_CARS, resnet):
        first = one.preset.startswith("pretrain")
        figures = [mean(at(one, 5, shot)) if first else "above" for shot in (1, 5)]
        lines.append((named(one), [updates(at(one)), hours(at(one)), *figures]))
    headers = ["Run", "Updates", "Hours", "5-way 1-shot", "5-way 5-shot"]
    return Table(title="Pre-training and fine-tuning", headers=headers, lines=lines)


def many_ways() -> Table:
    entry = at(AMAML_MINI, 40, data__name="cars", ways=40, shots=1, queries=5, episodes=100)
    return Table(
        title="More ways than outputs",
        headers=["Run", "Test", "Measured", "Chance"],
        lines=[(named(AMAML_MINI), ["cars, 40-way 1-shot", measured(entry), "2.5"])],
    )


def heads() -> Table:
    lines = []
    for record in json.loads((HERE / "heads.json").read_bytes()).values():
        found = {test: 100 * accuracy for test, (accuracy, _) in record["tests"].items()}
        pairs = [(found[f"balanced_{k}shot"], found[f"dirichlet_{k}shot"]) for k in (1, 5)]
        cells = [
            ", ".join(f"{key}={value:g}" for key, value in record["settings"].items()),
            "transductive" if record["transductive"] else "inductive",
            " / ".join(f"{even:.1f}" for even, _ in pairs),
            " / ".join(f"{uneven:.1f}" for _, uneven in pairs),
            " / ".join(f"{uneven - even:+.1f}" for even, uneven in pairs),
            f"{found['meta_dataset']:.1f}",
            f"{record['seconds']:.0f}",
        ]
        lines.append((f"`{record['head']}`", cells))
    tests = ["Balanced", "Dirichlet(2)", "Change", "Meta-Dataset"]
    return Table(
        title="Every head on one encoder",
        headers=["Head", "Settings", "Kind", *tests, "Seconds"],
        lines=lines,
        note="benchmarks/heads.py measures these.",
    )


def rivals() -> Table:
    reference = run("rival-maml-fixed", "fmaml:mini_imagenet_plain")
    runs = [("MAML", reference), ("", run("rival-maml", "amaml:mini_imagenet_plain"))]
    titles = {"anil": "ANIL", "boil": "BOIL", "meta_sgd": "Meta-SGD"}
    for config, title in (titles | {"layer_rates": "Rates per layer and step"}).items():
        runs.append((title, run(f"rival-{config}-fixed", f"{config}:mini_imagenet_fixed")))
        runs.append(("", run(f"rival-{config}", f"{config}:mini_imagenet")))
    runs.append(("UNICORN-MAML", run("rival-unicorn", "unicorn:mini_imagenet")))
    lines = []
    for title, one in runs:
        cells: list[Derived | str] = ["5-way" if title else "any-way"]
        for way in (5, 10):
            by = "" if one is reference else lead(at(one, way), at(reference, way))
            cells += [measured(at(one, way)), by]
        lines.append((title, cells))
    headers = ["Method", "Trained", "5-way", "Difference", "10-way", "Difference"]
    return Table(title="MAML and its rivals", headers=headers, lines=lines)


def variadic() -> Table:
    models, lines = (VARIADIC, SMALL), []
    for way, shot in ((5, 1), (5, 5), (20, 1), (20, 5)):
        ours = [measured(at(model, way, shot)) for model in models]
        paper = best("omniglot", way, shot, "BANDE, Table 4")
        lines.append((f"{way}-way {shot}-shot", [*ours, paper]))
    ours = [measured(all_classes(model)) for model in models]
    lines.append(("1,692-way 10-shot", [*ours, f"{bande.ALL_CLASSES:.1f}"]))
    headers = ["Test", *map(named, models), "The paper's own best, a model per test"]
    return Table(title="One model for every way and shot of Omniglot", headers=headers, lines=lines)


def ways() -> Table:
    def line(trained: PlannedRun, pile: str, some: tuple, first: Changes, rest: Changes) -> Line:
        """Where a way was tested twice, `first` is the test with more episodes."""
        tests = [at(trained, way, **first if way in some else rest) for way in WAYS]
        return named(trained), [pile, *map(mean, tests)]

    soft_kmeans = run("soft-kmeans-omniglot", "soft_kmeans:omniglot", COSINE)
    fine_tuned = ship("amaml-unlimited-omniglot", "amaml:omniglot_pretrained")
    return Table(
        title="1-shot accuracy by way on Omniglot",
        headers=["Run", "Unlabelled images", *(f"{way}-way" for way in WAYS)],
        lines=[
            *(line(one, "none", (5, 20), {}, MANY_WAYS) for one in (VARIADIC, SMALL)),
            *(line(one, "none", (5, 20), FEW_WAYS, MANY_WAYS) for one in (BANDE, PROTONET)),
            *(line(one, "5 per class", (5,), {}, SEMI_WAYS) for one in (BANDE, soft_kmeans)),
            line(fine_tuned, "none", (100,), {}, MANY_WAYS),
            line(UNLIMITED, "none", (10, 50), {"ways": (10, 50)}, {}),
        ],
    )


def recipe() -> Table:
    unit_length = keys(features__length=1.0, learner__variance=0.04, learner__threshold=4.1)
    steps = {
        "start": ("`variadic:omniglot`", {}),
        "filters": ("32 to 256 filters", keys(encoder__channels=32, encoder__growth=2)),
        "plain": ("No semantic loss", keys(learner__semantic_weight=0.0)),
        "length": ("Features of length 1", unit_length | {"learner.unlabelled_variance": None}),
        "pixels": ("32 pixels", keys(data__image_size=32)),
    }
    so_far = keys(train__steps=2000, optimizer__decay_steps=2000, val__every=2000) | PAPER_SIGMAS
    so_far |= {"eval": {"split": "val", "ways": 20, "shots": 1, "queries": 5, "episodes": 2000}}
    lines = []
    for name, (label, change) in steps.items():
        one = run(f"recipe-{name}", "variadic:omniglot", so_far := so_far | change)
        whole = all_classes(one, shots=10, episodes=5)
        lines.append((label, [measured(at(one, 20)), measured(whole)]))
    return Table(
        title="What improves the Omniglot recipe. Each line adds its change to the line above",
        headers=["On validation classes", "20-way 1-shot", "688-way 10-shot"],
        lines=lines,
    )


def bande_losses() -> Table:
    lines = []
    for label, name, loss in (
        ("The nearest cluster of each class", "bande-paper", "best-per-class"),
        ("All clusters", "bande-algorithm1", "all-clusters"),
    ):
        one = run(name, "bande:omniglot", keys(eval__episodes=2000, learner__loss=loss))
        tests = at(one), at(one, 100, **SEMI_WAYS), all_classes(one)
        lines.append((label, [named(one), updates(at(one)), *map(measured, tests)]))
    headers = ["Loss", "Run", "Updates", "5-way", "100-way", "1,692-way 10-shot"]
    return Table(title="Algorithm 1's loss, and the authors' code's", headers=headers, lines=lines)


def clustering() -> Table:
    nmi = shown(lambda found: f"{average(found, 'nmi'):.3f} ± {interval(found.rows):.3f}")
    purity = shown(lambda found: f"{average(found, 'purity'):.3f}")
    clusters = shown(lambda found: f"{average(found, 'clusters'):.1f}")
    lines = []
    for one in (BANDE, VARIADIC):
        for way in CLUSTERING["ways"]:
            entry = at(one, way, None, **CLUSTERING)
            paper = f"{bande.TABLE3['nmi'][way]} / {bande.TABLE3['purity'][way]}" * (one is BANDE)
            ours = nmi(entry), purity(entry), clusters(entry)
            lines.append((named(one), [str(way), *ours, paper]))
    headers = ["Run", "Classes", "NMI", "Purity", "Clusters", "Published NMI / purity"]
    return Table(title="Clustering without labels", headers=headers, lines=lines)


def discovery() -> Table:
    lines = [
        (named(one), [label, *(halves(at(one, way, **DISCOVERY, **test)) for way in KNOWN)])
        for one, label, test in (
            (BANDE, "The paper's, as trained", {}),
            (BANDE, "The paper's, with σ_u = σ_l", {"learner.unlabelled_variance": None}),
            (BANDE, "The default head", {"head.name": "bande"}),
            (SMALL, "The paper's, with σ_u = σ_l", {}),
            (VARIADIC, "A fixed λ, as trained", {}),
        )
    ]
    headers = ["Run", "λ and σ", *(f"{way} + {way} classes" for way in KNOWN)]
    return Table(
        title="Known images labelled / unknown ones rejected", headers=headers, lines=lines
    )


def thresholds() -> Table:
    lines = []
    for threshold in (0.2, 0.24, 0.28, 0.32):
        test = {**DISCOVERY, "split": "val", "learner.threshold": threshold}
        entries = [at(VARIADIC, way, **test) for way in KNOWN]
        lines.append((str(threshold), [*map(halves, entries), mean(*entries)]))
    headers = ["λ, on validation classes", *(f"{way} + {way} classes" for way in KNOWN), "Mean"]
    return Table(title=f"The choice of λ for {VARIADIC.name}", headers=headers, lines=lines)


def any_way() -> Table:
    lines = []
    for way in (3, 5, 10):
        ours, fixed = (at(short_maml(model), way) for model in ("any-way", f"fixed-{way}"))
        longer = measured(at(AMAML, way))
        lines.append((str(way), [measured(fixed), measured(ours), lead(ours, fixed), longer]))
    return Table(
        title="Any-way against fixed-way MAML on Omniglot",
        headers=[
            "Way",
            "Fixed-way",
            "Any-way",
            "Any-way's lead",
            "`amaml-omniglot`, 5,000 updates",
        ],
        lines=lines,
        note="The records of the short runs have three seeds.",
    )


def tuning() -> Table:
    rates, test, lines = (0.1, 0.3, 1.0), {"eval__split": "val", "eval__episodes": 300}, []
    for model in MAML:
        tested = (3, 5, 10) if model == "any-way" else (None,)
        runs = [
            short_maml(model, f"tuning-{model}-{rate}", learner__inner_rate=rate, **test)
            for rate in rates
        ]
        lines.append((f"`{model}`", [mean(*(at(one, way) for way in tested)) for one in runs]))
    headers = ["Model", *(f"Rate {rate}" for rate in rates)]
    return Table(title="The inner rate, on validation classes", headers=headers, lines=lines)


def ensembles() -> Table:
    sizes, exact = (1, 2, 3, 6, 12), shown(lambda found: f"{100 * average(found):.2f}")
    cells = [exact(at(AMAML, ways=5, learner__ensemble_size=size)) for size in sizes]
    headers = ["Assignments that vote", *map(str, sizes)]
    return Table(title="Ensembles on Omniglot", headers=headers, lines=[("5-way 1-shot", cells)])


def semantic() -> Table:
    parts, short = ("semantic", "mixup"), keys(train__steps=4000, eval__episodes=2000)
    methods = {
        "any-way": [short_maml("any-way")]
        + [short_maml("any-way", f"any-way-{part}", f"_{part}") for part in parts],
        "protonet": [run("protonet-plain", "protonet:omniglot", short)]
        + [run(f"protonet-{part}", f"protonet:omniglot_{part}", short) for part in parts],
    }
    first_seed = shown(lambda found: measured().text(replace(found, rows=found.rows[:1])))
    lines = []
    for method, runs in methods.items():
        plain, *others = map(at, runs)
        leads = [lead(other, plain) for other in others]
        lines.append((f"`{method}`", [updates(plain), first_seed(plain), *leads]))
    headers = ["Method", "Updates", "Plain", "With the semantic loss", "And mixup"]
    return Table(title="The semantic loss and mixup on Omniglot", headers=headers, lines=lines)


def baselines() -> Table:
    lines = []
    for config in ("maml_retrained", "reptile", "graph_network", "memory_network", "supervised"):
        own = TRANSDUCTIVE if config in ("maml_retrained", "reptile") else {}
        name, preset = f"short-{config}", f"{config}:omniglot_short"
        trained = at(run(name, preset, own))
        untrained = at(run(f"{name}-untrained", preset, own | {"train.steps": 0}))
        lines.append((f"`{config}`", [updates(trained), measured(untrained), measured(trained)]))
    headers = ["Config", "Updates", "Untrained", "Trained"]
    return Table(title="Short runs of the BANDE paper's baselines", headers=headers, lines=lines)


def features() -> Table:
    on_cars = functools.partial(run, embeds=("cars", "dinov2-small"))
    closed = on_cars("features-closed-form", "protonet:features", keys(train__steps=0))
    plain = keys(train__steps=0, features__whiten=None, features__centre=False)
    untrained = on_cars("features-untrained", "protonet:features", plain)
    heads = ("cosine", "lda", "ridge", "tim", "pt_map")
    rows = [(f"Untrained, with `{head}`", untrained, {"head__name": head}) for head in heads]
    rows += [("The closed form", closed, {})]
    for method in ("variadic", "protonet", "amaml", "fmaml"):
        rows += [(f"`{method}:features`", on_cars(f"features-{method}", f"{method}:features"), {})]
    start = on_cars("features-protonet", "protonet:features")
    rows += [("`protonet:lora`", run("lora-protonet", "protonet:lora", starts_from=start), {})]
    return Table(
        title="Meta-learning on DINOv2-small's features",
        headers=["Stanford Cars, 5 ways", "1 shot", "5 shots"],
        lines=[
            (label, [measured(at(one, 5, shot, **test)) for shot in (1, 5)])
            for label, one, test in rows
        ],
    )


TABLES = (
    *(headlines, paper_models, photographs, cars, stages, many_ways, heads, rivals),
    *(variadic, ways, recipe, bande_losses, clustering, discovery, thresholds),
    *(any_way, tuning, ensembles, semantic, baselines, features),
)
