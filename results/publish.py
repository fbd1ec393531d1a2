"""Rewrites the manual's tables and pictures from the records.

    python results/publish.py           # drawing the episode needs Omniglot
    python results/publish.py --check   # fails if a table is out of date

A table stands between the comments `table: NAME` and `end of table`. results/tables.py declares it.
"""

import argparse
import dataclasses
import re
import sys
import tempfile
from pathlib import Path

import jax
import tables
from tabulate import tabulate

import anyway_jax
from anyway_jax import storage
from anyway_jax.reports import plots
from anyway_jax.reports.comparison import Variant, cells_of, group_by_seed
from anyway_jax.reports.pages import table_rows
from anyway_jax.runs.plan import Lookup, Plan, PlannedRun
from anyway_jax.runs.records import find_runs

ROOT = Path(__file__).parents[1]
PICTURES = ROOT / "docs" / "pictures"
TABLE = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end of table -->)", re.DOTALL)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        old = page.read_text(encoding="utf-8")
        new = TABLE.sub(lambda at: f"{at[1]}\n{markdown(at[2])}\n\n{at[3]}", old)
        if new != old and check:
            print(f"{page.name} is out of date. Run: python results/publish.py", file=sys.stderr)
            return 1
        if new != old:
            storage.write_text(page, new)
    if not check:
        draw()
    return 0


def markdown(name: str) -> str:
    table = getattr(tables, name)()
    with tempfile.TemporaryDirectory() as no_runs:
        lookup = Lookup(Plan(table.entries(), Path(no_runs), [0], {}))
        rows = table_rows(table, lookup, remarks=False)
    return tabulate(rows, table.headers, "github", disable_numparse=True)


def recorded(*runs: PlannedRun) -> list[Variant]:
    return group_by_seed(find_runs([folder for run in runs for folder in run.recorded_in()]))


def draw() -> None:
    PICTURES.mkdir(exist_ok=True)
    models = recorded(tables.VARIADIC, tables.BANDE, tables.PROTONET, tables.UNLIMITED)
    swept = [  # The image size is part of a fingerprint, and would divide the picture.
        dataclasses.replace(one, condition=dataclasses.replace(one.condition, fingerprint=""))
        for model in models
        for one in cells_of([model])
        if (one.condition.protocol, one.condition.unlabelled, one.condition.queries)
        == ("episodic", 0, 5)
    ]
    figures = {
        "ways": plots.accuracy_against(swept, "way"),
        "cars_curves": plots.learning_curves(recorded(tables.AMAML_PAPER_CARS)),
        "maml_curves": plots.learning_curves(recorded(*map(tables.short_maml, tables.MAML))),
    }

    images = anyway_jax.datasets.load_split("omniglot", "test")
    pool, key = anyway_jax.make_pool(images.images, images.labels), jax.random.key(0)
    episode = anyway_jax.sample_episode(
        key, pool, way=4, shot=1, queries=4, unlabelled=5, distractors=2
    )
    learner, variables = anyway_jax.load(
        "bande-omniglot", {"eval.learner.unlabelled_variance": None}
    )
    figures["episode"] = plots.episode_picture(learner, variables, key, episode)
    for name, figure in figures.items():
        if figure is not None:
            (PICTURES / f"{name}.png").write_bytes(plots.as_png(figure, dpi=100))


if __name__ == "__main__":
    sys.exit(main())
