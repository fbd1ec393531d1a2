"""The recorded runs of the papers' own presets, in the papers' layouts."""

from collections.abc import Mapping

from records import NOT_RUN, cell, table, updates

from anyway_jax.experiment.config import complete
from anyway_jax.experiment.presets import load_config
from anyway_jax.reproducing import page
from anyway_jax.reproducing.layout import Entry
from anyway_jax.reproducing.plan import LAYOUTS


def in_layout(name: str, runs: Mapping[str, str]) -> str:
    """A paper's table, cut down to the lines and columns that these presets' records serve."""
    layout = LAYOUTS[name]()

    def lookup(entry: Entry) -> page.Found:
        config = complete(load_config(entry.run or "", entry.test))
        protocol = config["eval.protocols"][0]
        test = {
            "protocol": protocol,
            "dataset": config["eval.data.name"] or config["data.name"],
            "shot": entry.shot or config["eval.shots"][0],
            "way": entry.way or config["eval.ways"][0],
            "unlabelled": config["eval.unlabelled"],
        }
        if protocol == "all_classes":
            test |= {"way": 1692, "unlabelled": 0}
        found = cell(runs[entry.run], **test) if entry.run in runs else None
        return page.Found(found.rows, "") if found else page.Found([], NOT_RUN)

    def served(entry: Entry | None) -> bool:
        return entry is not None and entry.run in runs

    lines = [line for line in layout.lines if any(map(served, line[1]))]
    columns = [i for i in range(len(lines[0][1])) if any(served(own[i]) for _, own in lines)]
    rows = []
    for label, entries in lines:
        run = runs[next(filter(served, entries)).run]
        figures = [page.cell_text(entries[column], lookup) for column in columns]
        rows.append([label, f"`{run}`", updates(run), *figures])
    headers = [layout.headers[column + 1] for column in columns]
    return table([layout.headers[0], "Run", "Updates", *headers], rows)
