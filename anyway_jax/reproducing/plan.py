"""From the names of tables to their jobs, each run once however many cells need it."""

import collections
import fnmatch
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from anyway_jax.errors import InputError, RunError, WriteError, unknown_name
from anyway_jax.progress import notice
from anyway_jax.reproducing import any_way, any_way_claims, bande, bande_claims
from anyway_jax.reproducing.jobs import Job
from anyway_jax.reproducing.layout import Changes, Layout, Scoreboard
from anyway_jax.training.loop import Stopped

PAPERS: dict[str, Mapping[str, Callable[[], Layout | Scoreboard]]] = {
    "any-way": {**any_way.LAYOUTS, "claims": any_way_claims.claims},
    "bande": {**bande.LAYOUTS, "claims": bande_claims.claims},
}
LAYOUTS = {f"{paper}:{name}": make for paper, own in PAPERS.items() for name, make in own.items()}

_DRAWINGS = ("any-way:figure1", "any-way:figure2", "bande:figure1")

Jobs = Mapping[tuple[str, int], Job]
"""By preset and seed. One that another starts from comes before it."""


def find_layouts(names: Sequence[str]) -> dict[str, Layout | Scoreboard]:
    """A paper's name stands for all its tables, and "bande:figure2" for both of its parts."""
    found: dict[str, Layout | Scoreboard] = {}
    for name in (name.lower() for name in names):
        if name in _DRAWINGS:
            raise InputError(f"{name} is a drawing of the method, and has no runs.")
        matches = [one for one in LAYOUTS if name in (one, one.partition(":")[0], one.rstrip("ab"))]
        if not matches:
            raise unknown_name("table", name, [*PAPERS, *LAYOUTS])
        found |= {one: LAYOUTS[one]() for one in matches}
    return found


def plan_jobs(
    layouts: Sequence[Layout | Scoreboard], workdir: Path, seeds: int, changes: Changes
) -> Jobs:
    """The jobs of every cell."""
    if "seed" in changes:
        raise InputError("The seeds are 0, 1 and so on. Say how many with --seeds.")
    tests: dict[str, list[Changes]] = collections.defaultdict(list)
    firsts = {}
    for entry in (entry for layout in layouts for entry in layout.entries()):
        if entry.starts_from:
            tests.setdefault(entry.starts_from, [])
            firsts[entry.run] = entry.starts_from
        if entry.run and entry.test not in tests[entry.run]:
            tests[entry.run].append(entry.test)
    jobs: dict[tuple[str, int], Job] = {}
    for seed in range(seeds):
        for preset, own in tests.items():
            jobs[preset, seed] = Job(
                preset=preset,
                folder=workdir / "runs" / f"{preset.replace(':', '-')}-seed{seed}",
                changes={**changes, "seed": seed},
                last_word={k: v for k, v in changes.items() if k.startswith("eval.")},
                tests=own,
                starts_from=jobs.get((firsts.get(preset, ""), seed)),
            )
    return jobs


def chains(jobs: Jobs, only: str | None) -> list[list[Job]]:
    """The jobs whose folder's name matches, in lists that do not depend on each other."""

    def wanted(job: Job) -> bool:
        return not only or fnmatch.fnmatch(job.folder.name, f"*{only.replace(':', '-')}*")

    found: dict[Job, list[Job]] = {}
    for job in filter(wanted, jobs.values()):
        first = job.starts_from or job
        chain = found.setdefault(first, [first])
        chain += [job] * (job is not first)
    if not found:
        example = next(iter(jobs.values())).folder.name
        raise InputError(f"No run matches --only={only}. Their names are like {example}.")
    return list(found.values())


def run_chain(chain: Sequence[Job], failures: dict[Path, str]) -> None:
    """Finishes what is missing. A run that diverges is noted in `failures`, and the rest go on."""
    for job in chain:
        needed = job.missing_tests() or any(
            other.starts_from is job and other.missing_tests() for other in chain
        )
        if not needed or (job.starts_from and job.starts_from.folder in failures):
            continue
        notice(f"\n{job.folder.name}")
        try:
            job.finish()
        except (Stopped, WriteError):
            raise
        except RunError as error:
            notice(f"Error: {error}")
            failures[job.folder] = str(error)
