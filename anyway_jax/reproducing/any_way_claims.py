"""What Any-Way Meta Learning says in words, and the runs that test it."""

from dataclasses import replace

from anyway_jax.reports import printed
from anyway_jax.reproducing.any_way import Pair, cell, tested
from anyway_jax.reproducing.layout import EARLY, Claim, Entry, Scoreboard

_CARS, _MINI, _AWAY = ("cars", "cars"), ("mini_imagenet",) * 2, ("cars", "mini_imagenet")
_WAYS = (3, 5, 10)
_VARIANTS = ("", "_semantic", "_mixup")
_MATCHES = -1.0
"""About the deviation over seeds in the paper's Table 2."""


def _maml(method: str, data: Pair, way: int) -> Entry:
    figure = printed.ANY_WAY_TABLES_2_3[data][method == "amaml"][_WAYS.index(way)]
    return cell(method, data, way, 1, figure)


def _in_table4(method: str, shot: int, variant: str, data: Pair = _CARS) -> Entry:
    figures = printed.ANY_WAY_TABLE4[method, shot][_VARIANTS.index(variant)]
    return cell(method, data, 5, shot, figures[2 * printed.SEMANTIC_DATA.index(data)], variant)


def _reaches(name: str, data: Pair) -> Claim:
    cells = {f"{way}-way": _maml("amaml", data, way) for way in _WAYS}
    return Claim(
        words=f"a-MAML scores on {name} as in Table 2",
        comparisons={label: (one, one.published or 0) for label, one in cells.items()},
        least=-1.5,
    )


def _against_fixed_way(words: str, data: Pair, ways: tuple[int, ...]) -> Claim:
    pairs = {f"{n}-way": (_maml("amaml", data, n), _maml("fmaml", data, n)) for n in ways}
    return Claim(words=words, comparisons=pairs, least=_MATCHES)


def _starts_sooner(words: str, way: int, evidence: str) -> Claim:
    ours, fixed = (replace(_maml(one, _CARS, way), field=EARLY) for one in ("amaml", "fmaml"))
    return Claim(words=words, comparisons={f"{way}-way": (ours, fixed)}, evidence=evidence)


def _loses_elsewhere(reading: str, unmasked: bool) -> Claim:
    wide = tested(_maml("fmaml", _CARS, 10), ways=(3, 5), learner__keep_unused_outputs=unmasked)
    return Claim(
        words=f"A 10-way model loses at fewer ways to their own models (Table 1), {reading}",
        comparisons={f"{n}-way": (_maml("fmaml", _CARS, n), replace(wide, way=n)) for n in (3, 5)},
        evidence="76.27 against 62.45; 64.92 against 55.2 (mini-ImageNet, 5 shots)",
    )


def _votes(size: int) -> Entry:
    return tested(_maml("amaml", _CARS, 5), ways=(5,), learner__ensemble_size=size)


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
        cell("fmaml", _CARS, 5, 1, figures[printed.SEMANTIC_DATA.index(_CARS)], variant)
        for variant, figures in zip(_VARIANTS, printed.ANY_WAY_TABLE7[1], strict=False)
    )
    narrow = {way: cell("amaml", _CARS, way, 1, None, "_10outputs") for way in _WAYS}
    return Scoreboard(
        title="The claims of Any-Way Meta Learning",
        claims=[
            _reaches("Cars", _CARS),
            _reaches("mini-ImageNet", _MINI),
            _against_fixed_way(
                "One any-way model matches or beats a model for each way (Table 2)", _CARS, (3, 5)
            ),
            _against_fixed_way("It does so at a way that it never trained on", _CARS, (10,)),
            _against_fixed_way("It does so from Cars to mini-ImageNet (Table 3)", _AWAY, _WAYS),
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
        note="Where a row names nothing else, it is on Cars, at 5 ways and 1 shot.",
    )
