"""Compares recipes for pre-training on mini-ImageNet's validation classes.

    python benchmarks/pretraining_recipes.py runs/recipes            # all, 20 minutes each
    python benchmarks/pretraining_recipes.py runs/recipes rotation   # one, and the plain recipe

Each has a third of the updates of `pretrain:mini_imagenet`, and is then read out as `variadic` does
before it fine-tunes. All meet the same 5-way episodes, and the intervals cover only those: the
recipe `reseeded` shows what luck in training adds. A run that was stopped goes on, so delete a
recipe's folder when you change it.
"""

import argparse
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pretraining_trials as trials

import anyway_jax
from anyway_jax.configs import pretrain
from anyway_jax.reports.comparison import difference
from anyway_jax.runs.building import build_encoder
from anyway_jax.runs.config import complete, settings_from
from anyway_jax.runs.presets import Piece
from anyway_jax.training.loop import Stopped
from anyway_jax.training.metrics_log import read_metrics

STEPS = 3200
SHORT = pretrain.stages({32: 800, 48: 1600, 64: 530}, 270)
CHANGES: dict[str, Piece] = {
    "plain": {},
    "reseeded": {"seed": 1},
    "rotation": {"learner.rotation_weight": 0.5},
    "neighbourhood": {"learner.loss": "neighbourhood", "train": {"batch": 128, "meta_batch": 1}},
    "augmentation": {"train": {"resized_crop": 0.2, "jitter": 0.4}},
    "average": {"optimizer.decay_steps": STEPS * 3 // 2},  # It ends at a quarter of the rate.
    "distillation": {},
    "muon": {"optimizer.learning_rate": 1e-2},
    "whitening": {"train.freeze": ("encoder/conv_0",)},
    "windows": {"features.pool": "windows"},
}
READ_OUT: Piece = {"train.steps": 0, "val.episodes": 10, "eval": {"split": "val", "ways": (5,)}}
HEADS = {"class means": "protonet", "matched windows": f"{trials.__file__}:matched_head"}


def objects(name: str, config: Any) -> dict[str, Any]:
    """The arguments of `train` for what a config cannot say."""
    settings = settings_from(complete(config))
    encoder = build_encoder(settings)
    plain = anyway_jax.pretraining(encoder)

    def sample() -> Any:
        return anyway_jax.datasets.load_split(settings.data.name, "train").images[::200] / 255

    learners: dict[str, Callable[[], anyway_jax.Learner]] = {
        "average": lambda: trials.averaged(plain, settings.train.steps),
        "distillation": lambda: trials.classifier(encoder, trials.cosine, teaching=1.0),
        "whitening": lambda: trials.whitening_first(plain, sample()),
        "windows": lambda: trials.classifier(encoder, trials.best_windows),
    }
    if name == "muon":
        return {"optimizer": trials.muon(settings.optimizer.rate, weight_decay=0.1)}
    return {"learner": learners[name]()} if name in learners else {}


def measure(name: str, folder: Path) -> dict[str, Any]:
    """Each head's rows, at 1 and 5 shots."""
    own = {"val": {"every": STEPS, "episodes": 50}, "eval.protocols": ()}
    config = anyway_jax.load_config("pretrain:mini_imagenet", *SHORT, own, CHANGES[name])
    anyway_jax.train(config, folder / "pretrain", **objects(name, config))
    start = {"train.init_from": str(folder / "pretrain"), "eval.protocols": ()}
    reading = anyway_jax.load_config("variadic:mini_imagenet", READ_OUT, start)
    anyway_jax.train(reading, folder / "read")
    model = anyway_jax.load(folder / "read")
    variables = trials.with_one_centre(model.variables)
    anyway_jax.save(folder / "tested", model.learner, variables, model.spec, config=model.config)
    return {
        label: anyway_jax.evaluate(
            folder / "tested", {"eval": {"protocols": ("episodic",), "head.name": head}}
        )
        for label, head in HEADS.items()
    }


def report(name: str, folder: Path, found: dict[str, Any]) -> None:
    """Prints a recipe's cost, and its leads over the plain recipe under the same head."""
    log = read_metrics(folder / "pretrain/metrics.jsonl")
    seconds = statistics.mean(row["seconds_per_step"] for row in log if row["split"] == "train")
    print(f"{name}, at {seconds:.2f} s an update:")
    for head, rows in found[name].items():
        for row, plain in zip(rows, found["plain"][head], strict=True):
            lead = difference([row], [plain])
            print(
                f"  {head}, {row['shot']}-shot: {100 * row['accuracy']:.2f}, "
                f"a lead of {100 * lead.mean:+.2f} ± {100 * lead.ci95:.2f}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workdir", type=Path)
    parser.add_argument("recipes", nargs="*", default=CHANGES, help=", ".join(CHANGES))
    args = parser.parse_args()
    if unknown := set(args.recipes) - set(CHANGES):
        parser.error(f"unknown recipes: {', '.join(sorted(unknown))}")
    found = {}
    for name in dict.fromkeys(("plain", *args.recipes)):
        try:
            found[name] = measure(name, args.workdir / name)
        except anyway_jax.RunError as error:
            if name == "plain" or isinstance(error, Stopped):
                raise
            print(f"{name} failed: {error}", flush=True)
        else:
            report(name, args.workdir / name, found)


if __name__ == "__main__":
    main()
