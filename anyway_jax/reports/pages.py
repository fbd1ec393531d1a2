"""A table of runs with our figures in it, or a scoreboard, as Markdown and LaTeX."""

import collections
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from tabulate import tabulate

from anyway_jax import storage
from anyway_jax.errors import InputError
from anyway_jax.reports import scoreboard
from anyway_jax.reports.plots import as_png
from anyway_jax.reports.published import Page
from anyway_jax.runs.config import Flat
from anyway_jax.runs.plan import Derived, Entry, Found, Lookup, Table
from anyway_jax.runs.records import Record, recipe
from anyway_jax.runs.settings import with_derived

LEGEND = (
    "A cell has our figure, and the paper's in brackets. With one seed, ± is the 95% interval over "
    "test episodes. With several, it is the standard deviation over the seeds."
)
_MARK = "Written by anyway-jax reproduce, which replaces this file."
_IN_LATEX = {"±": r"\pm", "→": r"\to", "λ": r"\lambda", "σ": r"\sigma", "α": r"\alpha"}


def _figures(entry: Entry, found: Found) -> str:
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


def table_rows(table: Table, lookup: Lookup, *, remarks: bool = True) -> list[list[str]]:
    """The text of every cell. A remark says where a derived one's figures are from."""

    def text(cell: Entry | Derived | str) -> str:
        if isinstance(cell, str):
            return cell
        if isinstance(cell, Entry):
            return _figures(cell, lookup(cell)[0])
        found = lookup(*cell.entries)
        if lacking := [one.remark for one in found if not one.rows]:
            return lacking[0]
        said = dict.fromkeys(one.remark for one in found if one.remark and remarks)
        return ", ".join([cell.text(*found), *said])

    return [[label, *map(text, cells)] for label, cells in table.lines]


def write_page(name: str, table: Page, lookup: Lookup) -> str:
    """Writes the table, and for a figure its plot. Returns the Markdown."""
    stem, parts = _stem(lookup.plan.workdir, name), [f"# {name}: {table.title}"]
    headers: Sequence[str]
    figure, old_plot = None, _has_our_plot(stem)
    if isinstance(table, scoreboard.Scoreboard):
        headers, legend = scoreboard.HEADERS, scoreboard.LEGEND
        rows = [scoreboard.claim_cells(claim, lookup) for claim in table.claims]
    else:
        headers, rows = table.headers, table_rows(table, lookup)
        legend = LEGEND * any(isinstance(x, Entry) for _, cells in table.lines for x in cells)
        if table.axis and (figure := _plot(table, lookup)):
            parts.append(f"![{table.title}]({stem.name}.png)")
    markdown = tabulate(rows, headers, "github", disable_numparse=True)
    parts += filter(None, [markdown, f"{legend} {table.note}".strip()])
    for own in table.tables if isinstance(table, scoreboard.Scoreboard) else ():
        cells = tabulate(table_rows(own, lookup), own.headers, "github", disable_numparse=True)
        parts += [f"## {own.title}", cells, own.note]
    parts += (schedules := _schedules(lookup))
    latex = tabulate(rows, headers, "latex_booktabs", disable_numparse=True)
    for sign, command in _IN_LATEX.items():
        latex = latex.replace(sign, f"${command}$")
    text, comments = "\n\n".join(parts), "\n".join([_MARK, *schedules]).replace("\n", "\n% ")
    storage.write_text(stem.with_suffix(".md"), f"<!-- {_MARK} -->\n\n{text}\n")
    storage.write_text(stem.with_suffix(".tex"), f"% {comments}\n{latex}\n")
    if figure:  # After the page, whose link marks it as ours.
        storage.write_bytes(stem.with_suffix(".png"), as_png(figure))
    elif old_plot:
        stem.with_suffix(".png").unlink(missing_ok=True)
    return text


def require_pages(tables: Mapping[str, Page], workdir: Path) -> None:
    """Refuses, before the runs, to replace a file that this command did not write."""
    storage.require_writable(workdir, "the tables")
    for name, table in tables.items():
        stem = _stem(workdir, name)
        ours = {ending: _says(stem.with_suffix(ending), _MARK) for ending in (".md", ".tex")}
        if isinstance(table, Table) and table.axis:
            ours[".png"] = _has_our_plot(stem)
        for path in (stem.with_suffix(ending) for ending in ours if not ours[ending]):
            if path.exists():
                raise InputError(f"{path} would be replaced. Move it, or choose another --workdir.")


def _stem(workdir: Path, name: str) -> Path:
    return workdir / name.replace(":", "-").replace(".", "-")


def _says(path: Path, text: str) -> bool:
    return path.is_file() and text.encode() in path.read_bytes()


def _has_our_plot(stem: Path) -> bool:
    return _says(stem.with_suffix(".md"), f"]({stem.name}.png)")


def _schedules(lookup: Lookup) -> list[str]:
    """Paragraphs on how the runs behind the figures were trained."""
    paragraphs, recorded = [], collections.defaultdict(list)
    jobs, records = lookup.pop_sources()
    if jobs:
        steps = sorted({job.config["train.steps"] for job in jobs})
        lengths = ", ".join(f"{count:,}" for count in steps)
        changes = ", ".join(f"{key}={value}" for key, value in lookup.plan.changes.items())
        kind = f"differ from the plan in {changes}" if changes else "are as planned"
        paragraphs.append(f"The runs in this folder {kind}. Their updates number {lengths}.")
    for record, job in records.items():
        recorded[_schedule(record, job.config)].append(record.folder.name)
    if recorded:
        lines = [f"- {schedule}: {_listed(names)}" for schedule, names in recorded.items()]
        paragraphs += ["The runs behind the recorded figures had:", "\n".join(lines)]
    return paragraphs


def _listed(folders: Sequence[str]) -> str:
    """A run of several seeds is named once."""
    runs = [name.rpartition("-seed")[0] or name for name in folders]
    shown = (
        f"`{name}`" if runs.count(run) == 1 else f"`{run}` ({runs.count(run)} seeds)"
        for name, run in zip(folders, runs, strict=True)
    )
    return ", ".join(dict.fromkeys(shown))


def _schedule(record: Record, planned: Flat) -> str:
    """Its length and its device, and all in which it differs from today's plan."""
    steps, whole = record.config["train.steps"], planned["train.steps"]
    today = recipe(planned), recipe(with_derived(planned | {"train.steps": steps}))
    changes = [
        f"`{key}={value}`"
        for key, value in recipe(record.config).items()
        if key != "seed" and all(value != one.get(key) for one in today)
    ]
    length = f"{steps:,}" + f" of the planned {whole:,}" * (steps != whole)
    return ", ".join([f"{length} updates on {record.device}", *changes])


def _plot(table: Table, lookup: Lookup) -> Figure | None:
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.add_subplot(xlabel=table.axis, ylabel="accuracy (%)")
    for label, cells in table.lines:
        points: dict[int, list[float]] = collections.defaultdict(list)
        columns = zip(table.headers[1:], cells, strict=True)
        entries = {header: cell for header, cell in columns if isinstance(cell, Entry)}
        for header, entry in entries.items():
            if table.axis == "updates":
                for record in lookup.begun(entry):
                    for step, accuracy in record.curve(entry.way or 0).items():
                        points[step].append(accuracy)
            else:
                points[int(header)] = [row["accuracy"] for row in lookup(entry)[0].rows]
        if any(lookup(entry)[0].remark == "recorded" for entry in entries.values()):
            label += " (recorded)"
        if line := [(x, 100 * statistics.fmean(ys)) for x, ys in sorted(points.items()) if ys]:
            axes.plot(*zip(*line, strict=True), marker="." if len(line) < 12 else "", label=label)
    if not axes.lines:
        return None
    if table.axis != "updates":
        axes.set_xscale("log")
        axes.set_xticks(list(map(int, table.headers[1:])), table.headers[1:])
        axes.minorticks_off()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    return figure
