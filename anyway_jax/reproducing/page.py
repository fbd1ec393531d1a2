"""A table in its paper's layout, with our figure beside the paper's, as Markdown and LaTeX."""

import collections
import dataclasses
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from tabulate import tabulate

from anyway_jax import atomic
from anyway_jax.errors import InputError
from anyway_jax.evaluation.protocols import Result
from anyway_jax.reporting.writing import as_png
from anyway_jax.reproducing.jobs import Job
from anyway_jax.reproducing.layout import Entry, Layout
from anyway_jax.reproducing.plan import Jobs

LEGEND = (
    "A cell has our figure, and the paper's in brackets. With one seed, ± is the 95% interval over "
    "test episodes. With several, it is the standard deviation over the seeds."
)
_MARK = "Written by anyway-jax reproduce, which replaces this file."
_IN_LATEX = {"±": r"$\pm$", "→": r"$\to$", "λ": r"$\lambda$", "σ": r"$\sigma$"}


@dataclasses.dataclass(frozen=True)
class Found:
    """A cell's result row from each seed that has one, and what to say of the others."""

    rows: Sequence[Result]
    remark: str = ""


Lookup = Callable[[Entry], Found]


def row_for(entry: Entry, rows: Sequence[Result]) -> Result | None:
    """The row of the cell's way and shot."""
    wanted = {name: value for name in ("way", "shot") if (value := getattr(entry, name))}
    return next((row for row in rows if wanted.items() <= row.items()), None)


def in_jobs(jobs: Jobs, failures: Mapping[Path, str]) -> Lookup:
    """Looks cells up in the jobs' folders."""
    by_preset = collections.defaultdict(list)
    for job in jobs.values():
        by_preset[job.preset].append(job)

    def lookup(entry: Entry) -> Found:
        own = by_preset[entry.run or ""]
        rows = [row for job in own if (row := row_for(entry, job.rows(entry.test)))]
        if rows:
            return Found(rows, f"{len(rows)} of {len(own)} seeds" * (len(rows) < len(own)))
        if lacking := own[0].lacks(entry.test):
            return Found([], f"no {lacking} data")
        return Found([], "failed" if any(job.folder in failures for job in own) else "not run")

    return lookup


def cells(layout: Layout, lookup: Lookup) -> list[list[str]]:
    """The table's text, without its headers."""
    return [
        [label, *(cell_text(one, lookup) for one in entries)] for label, entries in layout.lines
    ]


def cell_text(entry: Entry | None, lookup: Lookup) -> str:
    """Our figure, and the paper's in brackets."""
    if entry is None:
        return ""
    found = lookup(entry) if entry.run else Found([], "quoted")
    scale, digits = (100, 2) if entry.field == "accuracy" else (1, 3)
    values, parts = [scale * row[entry.field] for row in found.rows], []
    if values:
        ci95 = None if entry.field == "purity" else found.rows[0]["ci95"]
        spread = statistics.stdev(values) if len(values) > 1 else ci95 and scale * ci95
        parts.append(f"{statistics.fmean(values):.{digits}f}")
        parts[0] += "" if spread is None else f" ± {spread:.{digits}f}"
    paper = "" if entry.published is None else f" ({entry.published:g})"
    return ", ".join(filter(None, [*parts, found.remark])) + paper


def write_page(name: str, layout: Layout, jobs: Jobs, lookup: Lookup, workdir: Path) -> str:
    """Writes the table, and for a figure its plot. Returns the Markdown."""
    stem, rows = workdir / name.replace(":", "-"), cells(layout, lookup)
    own = [job for job in jobs.values() if job.preset in {one.run for one in layout.entries()}]
    table = tabulate(rows, layout.headers, "github", disable_numparse=True)
    parts = [f"# {name}: {layout.title}", table, f"{LEGEND} {layout.note}".strip(), _schedule(own)]
    latex = tabulate(rows, layout.headers, "latex_booktabs", disable_numparse=True)
    for sign, command in _IN_LATEX.items():
        latex = latex.replace(sign, command)
    if layout.axis and (figure := _plot(layout, jobs, lookup)):
        atomic.write_bytes(stem.with_suffix(".png"), as_png(figure))
        parts.insert(1, f"![{layout.title}]({stem.name}.png)")
    text = "\n\n".join(parts)
    atomic.write_text(stem.with_suffix(".md"), f"<!-- {_MARK} -->\n\n{text}\n")
    atomic.write_text(stem.with_suffix(".tex"), f"% {_MARK}\n% {_schedule(own)}\n{latex}\n")
    return text


def require_pages(names: Sequence[str], workdir: Path) -> None:
    """Refuses, before the runs, to replace a file that this command did not write."""
    atomic.require_writable(workdir, "the tables")
    for stem in (workdir / name.replace(":", "-") for name in names):
        for path in map(stem.with_suffix, (".md", ".tex")):
            if path.exists() and _MARK.encode() not in path.read_bytes():
                raise InputError(f"{path} would be replaced. Move it, or choose another --workdir.")


def _schedule(jobs: Sequence[Job]) -> str:
    lengths = ", ".join(f"{n:,}" for n in sorted({job.config["train.steps"] for job in jobs}))
    changes = ", ".join(f"{key}={value}" for key, value in jobs[0].changes.items() if key != "seed")
    kind = f"differ from the paper's presets in {changes}" if changes else "are the paper's presets"
    return f"The runs {kind}. Their updates number {lengths}."


def _plot(layout: Layout, jobs: Jobs, lookup: Lookup) -> Figure | None:
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.add_subplot(xlabel=layout.axis, ylabel="accuracy (%)")
    for label, entries in layout.lines:
        points: dict[int, list[float]] = collections.defaultdict(list)
        for header, entry in zip(layout.headers[1:], entries, strict=True):
            if entry and layout.axis == "updates":
                logs = (
                    row for job in jobs.values() if job.preset == entry.run for row in job.log()
                )
                for row in logs:
                    points[row["step"]] += [v for k, v in row.items() if k.startswith("5way_")]
            elif entry:
                points[int(header)] = [row["accuracy"] for row in lookup(entry).rows]
        if curve := [(x, 100 * statistics.fmean(ys)) for x, ys in sorted(points.items()) if ys]:
            axes.plot(*zip(*curve, strict=True), marker="." if len(curve) < 12 else "", label=label)
    if not axes.lines:
        return None
    if layout.axis != "updates":
        axes.set_xscale("log")
        axes.set_xticks(list(map(int, layout.headers[1:])), layout.headers[1:])
        axes.minorticks_off()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    return figure
