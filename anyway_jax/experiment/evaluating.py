"""Testing a trained run at other ways, shots and data sets."""

import os
from pathlib import Path

from anyway_jax import parallel
from anyway_jax.errors import InputError
from anyway_jax.experiment import results, run_folder, shipped
from anyway_jax.experiment.config import ConfigLike, flattened, settings_from
from anyway_jax.experiment.loading import Run, find_run, load
from anyway_jax.experiment.protocols import Examination
from anyway_jax.progress import notice

_SIZES = ("ways", "shots", "queries", "unlabelled", "distractors")


def evaluate(
    run: Run, overrides: ConfigLike | None = None, *, out: str | os.PathLike[str] | None = None
) -> results.Rows:
    """Tests a run's best weights, keeps the results, and returns their rows.

    Args:
        run: A run folder, or the name of a shipped model.
        overrides: `eval.*` keys, as in `{"eval.ways": (5, 20)}`. The rest are the run's own.
        out: A file for this call's rows. Without it, they are added to the run's `results.json`;
            those of a shipped model are only returned.
    """
    changes = flattened(overrides or {})
    for key in changes:
        if not key.startswith("eval."):
            raise InputError(
                f"Evaluation takes only eval.* keys, not {key}. Use eval.data.* for other data, "
                "and eval.learner.* for the learner's test-time settings."
            )
    folder = find_run(run)
    if changes.keys() & {f"eval.{size}" for size in _SIZES}:
        changes = {"eval.fit_to_data": False, **changes}  # Sizes given by hand are meant exactly.
    model = load(run, _with_own_folder(changes))
    own = folder / run_folder.RESULTS
    path = own if out is None else Path(out).expanduser()
    keeps = parallel.is_leader() and (out is not None or shipped.folder_of(run) is None)
    if keeps:
        results.require_usable(path)
    settings = settings_from(flattened(model.config))
    examination = Examination(settings, model.learner, model.spec.input_shape)
    images = examination.images
    trained_with = run_folder.read_config(folder)[1]
    same_data = images.name == settings.data.name
    if same_data and images.fingerprint != trained_with.get(images.split):
        notice(
            f"Warning: the {images.split} split is not the one that this run was trained beside. "
            "Unless these are other images, some of its classes may have been training classes."
        )
    rows = examination.run(model)
    if keeps:
        if path.resolve() == own.resolve():
            results.add_to_run(own, rows, model.digest)
        else:
            results.write_call(path, rows)
    return rows


def _with_own_folder(changes: dict[str, object]) -> dict[str, object]:
    """Naming another data set forgets the folder of the one that the run was tested on."""
    return {"eval.data.dir": None, **changes} if "eval.data.name" in changes else changes
