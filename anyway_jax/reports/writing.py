"""Writing a report's folder."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from anyway_jax import storage
from anyway_jax.errors import InputError
from anyway_jax.progress import notice
from anyway_jax.reports import plots, tables
from anyway_jax.reports.cautions import cautions
from anyway_jax.reports.comparison import Cell, Variant, cells_of, choose_reference, group_by_seed
from anyway_jax.reports.tables import escape_markdown
from anyway_jax.runs import run_folder
from anyway_jax.runs.factories import code_keys
from anyway_jax.runs.loading import Run
from anyway_jax.runs.records import find_runs

PAGE = "report.md"
_MOST_CONFUSIONS = 12
_MARK = "<!-- anyway-jax report replaces this file, and: {} -->"
_MARKED = re.compile(re.escape(_MARK).replace(r"\{\}", r"([\w. ]*)"))


def report(
    runs: Run | Sequence[Run],
    out: str | os.PathLike[str],
    *,
    episodes: bool = True,
    reference: Run | None = None,
) -> str:
    """Writes the tables and pictures that compare some runs, and returns the Markdown table.

    Args:
        runs: Run folders, folders that hold them, or shipped models.
        out: The folder for `report.md`, `report.csv`, `report.tex` and the pictures.
        episodes: Whether to draw an episode of each run, which needs its weights and data.
        reference: The run that all differences are taken from: its folder, or its name in the
            table. By default, the first.

    Examples:
        >>> from pathlib import Path
        >>> from anyway_jax import report
        >>> table = report("amaml-omniglot", "report", episodes=False)
        >>> "amaml-omniglot" in table
        True
        >>> sorted(path.name for path in Path("report").glob("report.*"))
        ['report.csv', 'report.md', 'report.tex']
    """
    variants = group_by_seed(find_runs([runs] if isinstance(runs, str | os.PathLike) else runs))
    cells = cells_of(variants)
    base = choose_reference(variants, cells, None if reference is None else os.fspath(reference))
    out = Path(out).expanduser()
    storage.require_writable(out, "the report")
    warnings = cautions(variants, cells, base)
    for warning in warnings:
        notice(f"Warning: {warning}")

    table, parts, files = "", ["# Report"], {}
    if warnings:
        parts.append("\n".join(f"- **Warning.** {escape_markdown(w)}" for w in warnings))
    if lines := tables.lines_of(cells, base):
        table = tables.to_markdown(lines)
        parts += [table, tables.LEGEND]
        files["report.csv"] = tables.to_csv(lines).encode()
        files["report.tex"] = f"{tables.to_latex(lines)}\n".encode()
    if by_class := [cell for cell in cells if tables.has_classes(cell)]:
        files["classes.csv"] = tables.classes_csv(by_class).encode()
        parts.append("[classes.csv](classes.csv) has the accuracy of every class in every test.")
    for name, title, figure in [
        *_plots(variants, cells),
        *_confusions(by_class),
        *(_episodes(variants) if episodes else ()),
    ]:
        if figure is not None:
            files[f"{name}.png"] = plots.as_png(figure)
            parts += [f"## {escape_markdown(title)}", f"![{name}]({name}.png)"]
    _replace_report(out, "\n\n".join(parts), files)
    return table


def _replace_report(out: Path, page: str, files: dict[str, bytes]) -> None:
    """Replaces an earlier report, whose page lists its files, and touches nothing else."""
    old_page = (out / PAGE).read_text("utf-8", "replace") if (out / PAGE).is_file() else ""
    listed = _MARKED.match(old_page)
    earlier = {PAGE, *listed[1].split()} if listed else set()
    for name in (PAGE, *files):
        if (out / name).exists() and name not in earlier:
            raise InputError(
                f"{out / name} is not from an earlier report, and would be replaced. "
                "Move it, or choose another --out."
            )
    # All is written before anything is replaced, so that a full disk leaves the earlier report.
    # The page is replaced first, so that an interruption leaves no file unlisted.
    contents = files | {PAGE: f"{_MARK.format(' '.join(files))}\n\n{page}\n".encode()}
    with contextlib.ExitStack() as replacements:
        for name, content in contents.items():
            replacements.enter_context(storage.replacing(out / name)).write_bytes(content)
        for name in earlier - contents.keys():
            if (out / name).is_file():
                (out / name).unlink()


def _plots(
    variants: Sequence[Variant], cells: Sequence[Cell]
) -> Iterator[tuple[str, str, Figure | None]]:
    yield "learning_curves", "Learning curves", plots.learning_curves(variants)
    for axis in ("way", "shot"):
        yield f"accuracy_by_{axis}", f"Accuracy by {axis}", plots.accuracy_against(cells, axis)


def _confusions(cells: Sequence[Cell]) -> Iterator[tuple[str, str, Figure]]:
    """A picture for each run's first test."""
    firsts: dict[str, Cell] = {}
    for cell in cells:
        firsts.setdefault(cell.label, cell)
    for number, (label, cell) in enumerate(list(firsts.items())[:_MOST_CONFUSIONS], 1):
        yield f"confusions_{number}", f"Confusions of {label}", plots.confusion_picture(cell)


def _episodes(variants: Sequence[Variant]) -> Iterator[tuple[str, str, Figure]]:
    """A picture for each variant that has weights, and whose data is at hand."""
    for number, variant in enumerate(variants, 1):
        folder = variant.runs[0].folder
        if not (folder / run_folder.WEIGHTS).exists():
            continue
        try:
            if any(not key.endswith("train.augment") for key in code_keys(variant.config)):
                raise InputError("its config names code that a report does not run.")
            figure = plots.picture_of_run(folder)
        except InputError as error:
            notice(f"No episode picture for {variant.label}: {error}")
            continue
        name = re.sub(r"[^A-Za-z0-9]+", "_", f"episode {number} {variant.label}")[:60].strip("_")
        yield name, f"An episode of {variant.label}", figure
