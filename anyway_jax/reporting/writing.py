"""Writing a report's folder."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from anyway_jax import atomic
from anyway_jax.errors import InputError
from anyway_jax.experiment import run_folder
from anyway_jax.experiment.factories import BUILT_IN
from anyway_jax.experiment.loading import Run, load
from anyway_jax.progress import notice
from anyway_jax.reporting import plots, tables
from anyway_jax.reporting.cautions import cautions
from anyway_jax.reporting.comparison import Cell, cells_of
from anyway_jax.reporting.episode_picture import picture_of_run
from anyway_jax.reporting.runs import Arm, find_runs, group_by_seed

PAGE = "report.md"
_MARK = "<!-- Written by anyway-jax report, which replaces this file. -->"
_OWN_FILES = ("report.*", "learning_curves.png", "accuracy_by_*.png", "episode_*.png")


def report(runs: Run | Sequence[Run], out: str | os.PathLike[str], *, episodes: bool = True) -> str:
    """Writes the tables and pictures that compare some runs, and returns the Markdown table.

    Args:
        runs: Run folders, folders that hold them, or shipped models. The first is the reference.
        out: The folder for `report.md`, `report.csv`, `report.tex` and the pictures.
        episodes: Whether to draw an episode of each run, which needs its weights and data.
    """
    arms = group_by_seed(find_runs([runs] if isinstance(runs, str | os.PathLike) else runs))
    out = Path(out).expanduser()
    _require_no_other_files(out)
    atomic.require_writable(out, "the report")
    cells = cells_of(arms)
    warnings = cautions(arms, cells)
    for warning in warnings:
        notice(f"Warning: {warning}")

    table, parts = "", [_MARK, "# Report"]
    if warnings:
        parts.append("\n".join(f"- **Warning.** {tables.escape_markdown(w)}" for w in warnings))
    # From here on the folder is known as a report's, even if this one is interrupted.
    atomic.write_text(out / PAGE, _MARK + "\n")
    if lines := tables.lines_of(cells):
        table = tables.to_markdown(lines)
        parts += [table, tables.LEGEND]
        atomic.write_text(out / "report.csv", tables.to_csv(lines))
        atomic.write_text(out / "report.tex", tables.to_latex(lines) + "\n")
    pictures = [*_plots(arms, cells), *(_episodes(arms) if episodes else ())]
    for name, title, figure in pictures:
        if figure is not None:
            save_picture(figure, out / f"{name}.png")
            parts += [f"## {tables.escape_markdown(title)}", f"![{name}]({name}.png)"]
    atomic.write_text(out / PAGE, "\n\n".join(parts) + "\n")
    return table


def save_picture(figure: Figure, path: Path, dpi: int = 130) -> None:
    """Replaces `path` with a PNG."""
    with atomic.replacing(path) as scratch:
        figure.savefig(scratch, format="png", dpi=dpi)


def _require_no_other_files(out: Path) -> None:
    page = out / PAGE
    if page.is_file() and page.read_bytes().startswith(_MARK.encode()):
        return
    for path in (path for pattern in _OWN_FILES for path in sorted(out.glob(pattern))):
        raise InputError(
            f"{path} is not from an earlier report, and would be replaced. "
            "Move it, or choose another --out."
        )


def _plots(arms: Sequence[Arm], cells: Sequence[Cell]) -> Iterator[tuple[str, str, Figure | None]]:
    yield "learning_curves", "Learning curves", plots.learning_curves(arms)
    for axis in ("way", "shot"):
        yield f"accuracy_by_{axis}", f"Accuracy by {axis}", plots.accuracy_against(cells, axis)


def _episodes(arms: Sequence[Arm]) -> Iterator[tuple[str, str, Figure]]:
    """A picture for each arm that has weights, and whose data is at hand."""
    for number, arm in enumerate(arms, 1):
        folder = arm.runs[0].folder
        if not (folder / run_folder.WEIGHTS).exists():
            continue
        try:
            if any(arm.config[f"{kind}.name"] not in names for kind, names in BUILT_IN.items()):
                raise InputError("its learner or encoder is code that a report does not run.")
            figure = picture_of_run(load(folder))
        except InputError as error:
            notice(f"No episode picture for {arm.label}: {error}")
            continue
        name = re.sub(r"[^A-Za-z0-9]+", "_", f"episode {number} {arm.label}")[:60].strip("_")
        yield name, f"An episode of {arm.label}", figure
