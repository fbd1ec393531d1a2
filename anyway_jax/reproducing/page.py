"""A paper's table with our figures in it, or its scoreboard, as Markdown and LaTeX."""

import collections
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from tabulate import tabulate

from anyway_jax import atomic
from anyway_jax.errors import InputError
from anyway_jax.reports.writing import as_png
from anyway_jax.reproducing import verdicts
from anyway_jax.reproducing.jobs import Job
from anyway_jax.reproducing.layout import Entry, Layout, Scoreboard
from anyway_jax.reproducing.lookup import Found, Lookup, curve
from anyway_jax.reproducing.recorded import Record

LEGEND = (
    "A cell has our figure, and the paper's in brackets. With one seed, ± is the 95% interval over "
    "test episodes. With several, it is the standard deviation over the seeds."
)
_MARK = "Written by anyway-jax reproduce, which replaces this file."
_IN_LATEX = {"±": r"\pm", "→": r"\to", "λ": r"\lambda", "σ": r"\sigma", "α": r"\alpha"}


def cell_text(entry: Entry, found: Found) -> str:
    """Our figure, and the paper's in brackets."""
    scale, digits = entry.units
    values, parts = [scale * row[entry.field] for row in found.rows], []
    if values:
        ci95 = None if entry.field == "purity" else found.rows[0]["ci95"]
        spread = statistics.stdev(values) if len(values) > 1 else ci95 and scale * ci95
        parts.append(f"{statistics.fmean(values):.{digits}f}")
        parts[0] += "" if spread is None else f" ± {spread:.{digits}f}"
    paper = "" if entry.published is None else f" ({entry.published:g})"
    return ", ".join(filter(None, [*parts, found.remark])) + paper


def write_page(name: str, layout: Layout | Scoreboard, lookup: Lookup, workdir: Path) -> str:
    """Writes the table, and for a figure its plot. Returns the Markdown."""
    stem, parts = workdir / name.replace(":", "-"), [f"# {name}: {layout.title}"]
    headers: Sequence[str]
    figure, old_plot = None, _has_our_plot(stem)
    if isinstance(layout, Scoreboard):
        headers, legend = verdicts.HEADERS, verdicts.LEGEND
        rows = [verdicts.claim_cells(claim, lookup) for claim in layout.claims]
    else:
        headers, legend = layout.headers, LEGEND
        rows = [[label, *(_cell(one, lookup) for one in cells)] for label, cells in layout.lines]
        if layout.axis and (figure := _plot(layout, lookup)):
            parts.append(f"![{layout.title}]({stem.name}.png)")
    table = tabulate(rows, headers, "github", disable_numparse=True)
    schedules = _schedules(lookup.used)
    parts += [table, f"{legend} {layout.note}".strip(), *schedules]
    latex = tabulate(rows, headers, "latex_booktabs", disable_numparse=True)
    for sign, command in _IN_LATEX.items():
        latex = latex.replace(sign, f"${command}$")
    text, comments = "\n\n".join(parts), "\n".join([_MARK, *schedules]).replace("\n", "\n% ")
    atomic.write_text(stem.with_suffix(".md"), f"<!-- {_MARK} -->\n\n{text}\n")
    atomic.write_text(stem.with_suffix(".tex"), f"% {comments}\n{latex}\n")
    if figure:  # After the page, whose link marks it as ours.
        atomic.write_bytes(stem.with_suffix(".png"), as_png(figure))
    elif old_plot:
        stem.with_suffix(".png").unlink(missing_ok=True)
    return text


def require_pages(layouts: Mapping[str, Layout | Scoreboard], workdir: Path) -> None:
    """Refuses, before the runs, to replace a file that this command did not write."""
    atomic.require_writable(workdir, "the tables")
    for name, layout in layouts.items():
        stem = workdir / name.replace(":", "-")
        ours = {ending: _says(stem.with_suffix(ending), _MARK) for ending in (".md", ".tex")}
        if isinstance(layout, Layout) and layout.axis:
            ours[".png"] = _has_our_plot(stem)
        for path in (stem.with_suffix(ending) for ending in ours if not ours[ending]):
            if path.exists():
                raise InputError(f"{path} would be replaced. Move it, or choose another --workdir.")


def _says(path: Path, text: str) -> bool:
    return path.is_file() and text.encode() in path.read_bytes()


def _has_our_plot(stem: Path) -> bool:
    return _says(stem.with_suffix(".md"), f"]({stem.name}.png)")


def _cell(entry: Entry | None, lookup: Lookup) -> str:
    if entry is None:
        return ""
    return cell_text(entry, lookup(entry)[0] if entry.run else Found([], "quoted"))


def _schedules(runs: Iterable[Job | Record]) -> list[str]:
    """Paragraphs on how the runs behind the figures were trained."""
    paragraphs, jobs, recorded = [], [], collections.defaultdict(list)
    for run in runs:
        if isinstance(run, Job):
            jobs.append(run)
        else:
            recorded[run.schedule].append(f"`{run.preset}`")
    if jobs:
        lengths = ", ".join(f"{n:,}" for n in sorted({job.config["train.steps"] for job in jobs}))
        changes = ", ".join(f"{k}={value}" for k, value in jobs[0].changes.items() if k != "seed")
        kind = f"differ from the presets in {changes}" if changes else "are the presets"
        paragraphs.append(f"The runs in this folder {kind}. Their updates number {lengths}.")
    if recorded:
        lines = [f"- {schedule}: {', '.join(names)}" for schedule, names in recorded.items()]
        paragraphs += ["Recorded figures come with the package. Their runs had:", "\n".join(lines)]
    return paragraphs


def _plot(layout: Layout, lookup: Lookup) -> Figure | None:
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.add_subplot(xlabel=layout.axis, ylabel="accuracy (%)")
    for label, entries in layout.lines:
        points: dict[int, list[float]] = collections.defaultdict(list)
        for header, entry in zip(layout.headers[1:], entries, strict=True):
            if entry and layout.axis == "updates":
                for run in lookup.begun(entry):
                    for step, accuracy in curve(run, entry.way or 0).items():
                        points[step].append(accuracy)
            elif entry:
                points[int(header)] = [row["accuracy"] for row in lookup(entry)[0].rows]
        if any(lookup(entry)[0].remark == "recorded" for entry in entries if entry):
            label += " (recorded)"
        if line := [(x, 100 * statistics.fmean(ys)) for x, ys in sorted(points.items()) if ys]:
            axes.plot(*zip(*line, strict=True), marker="." if len(line) < 12 else "", label=label)
    if not axes.lines:
        return None
    if layout.axis != "updates":
        axes.set_xscale("log")
        axes.set_xticks(list(map(int, layout.headers[1:])), layout.headers[1:])
        axes.minorticks_off()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    return figure
