"""What the BANDE paper says in words, and the runs that test it."""

from collections.abc import Callable
from dataclasses import replace

from anyway_jax.reports import printed
from anyway_jax.reproducing import bande
from anyway_jax.reproducing.layout import Claim, Entry, Layout, Scoreboard

_MATCHES = -0.5
"""For Omniglot's few-shot tests, in which the methods lie close together."""

_REN, _SNELL = "Ren et al. (2018)", "Snell et al. (2017)"
_TASKS = ("5-way 1-shot", "5-way 5-shot", "20-way 1-shot", "20-way 5-shot")
_PLOT = "A plot"
_AT_100_WAYS = {"ways": (100,), "queries": 1, "unlabelled": 5, "distractors": 5, "episodes": 100}
_AT_10_SHOTS = {"shots": (10,), "queries": 5, "unlabelled": 5, "distractors": 5, "episodes": 100}


def _cells(table: Callable[[], Layout]) -> dict[str, list[Entry]]:
    return {label: [one for one in cells if one] for label, cells in table().lines}


def _under(entry: Entry, test: dict[str, object]) -> Entry:
    """The same run, on episodes that its rivals face too."""
    return replace(entry, test={**entry.test, **{f"eval.{k}": v for k, v in test.items()}})


def _several_prototypes() -> list[Claim]:
    (proto, ours), (proto_moved, moved), (proto_plain, plain) = _cells(bande.table2).values()
    makes = {name: Entry(run=f"{name}:cars_by_make") for name in ("bande", "protonet")}
    neighbours = {
        "alphabets": (ours, Entry(run="nearest_neighbour:omniglot_alphabets")),
        "Cars by make": (makes["bande"], Entry(run="nearest_neighbour:cars_by_make")),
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
    (hard,), (soft,), (ours,) = _cells(bande.table1).values()
    table5, nmi = _cells(bande.table5), _cells(bande.table3)["NMI"]
    found = _cells(bande.figure4)

    def on_omniglot(rival: str) -> dict[str, tuple[Entry, Entry]]:
        return {task: (table5["BANDE"][i], table5[rival][i]) for i, task in enumerate(_TASKS)}

    return [
        Claim(
            words="Hard-soft clustering is the most accurate (Table 1)",
            comparisons={"hard-hard": (ours, hard), "soft-soft": (ours, soft)},
        ),
        Claim(
            words="A wide range of α gives like results (section 3)",
            comparisons={
                f"{alpha} against 0.1": (Entry(run=f"bande:omniglot_alpha{alpha}"), ours)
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
            comparisons={_TASKS[0]: (table5["BANDE"][4], table5[_REN][4])},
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
    at_100 = {
        name: _under(cells[4], _AT_100_WAYS) for name, cells in _cells(bande.figure2a).items()
    }
    whole = {name: cells[-1] for name, cells in _cells(bande.figure3).items()}
    accumulated = replace(whole["BANDE"], run="bande:omniglot_semi_1shot")
    wide, summed, narrow = (cells[2] for cells in list(_cells(bande.table6).values())[:3])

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
                comparisons={"10-shot": (one, printed.BANDE_ALL_CLASSES)},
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
    by_shot = _cells(bande.figure2b)
    at_10 = {name: _under(cells[3], _AT_10_SHOTS) for name, cells in by_shot.items()}
    ours, softmax = (Entry(run=f"{x}:mini_imagenet_many_shot") for x in ("bande", "supervised"))
    by_means = (
        _under(ours, {"head.name": "protonet"}),
        _under(softmax, {"learner.readout": "prototypes"}),
    )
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
        note="Figure 2b is on mini-ImageNet. The many-shot rows have its training classes at 32 "
        "pixels and a WRN-16-2, in place of CIFAR and a WRN-28-10. Other rows are on Omniglot.",
    )
