"""A run folder: its lock, its `config.json`, and which commands may continue it."""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path

from anyway_jax import atomic, locks
from anyway_jax.datasets.splitting import SPLITS
from anyway_jax.errors import InputError
from anyway_jax.experiment.config import Flat, complete, flattened, nested
from anyway_jax.experiment.factories import code_keys, mixed_names, relocated, short, source_digest
from anyway_jax.experiment.stored_json import read_json, write_json
from anyway_jax.progress import notice
from anyway_jax.training.checkpoints import Checkpoints

FORMAT = 1
CONFIG, WEIGHTS, RESULTS = "config.json", "weights.safetensors", "results.json"

START = "start"
"""Among a run's fingerprints, the digest of the weights in `train.init_from`."""

_FREE = (
    "train.steps",
    "train.log_every",
    "train.checkpoint_seconds",
    "pretrain.train.log_every",
    "pretrain.train.checkpoint_seconds",
    "data.dir",
    "learner.remat",
    "encoder.path",
)
_FACTORIES = ("learner.name", "encoder.name")
_FREE_SECTIONS = ("eval.", "execution.")


def identity(config: Flat) -> Flat:
    """The keys that decide what training makes. The others may change when a run resumes."""
    fixed = {k: v for k, v in config.items() if k not in _FREE and not k.startswith(_FREE_SECTIONS)}
    return fixed | {key: short(fixed[key]) for key in code_keys(fixed)}


def default_folder(config: Flat, fingerprints: dict[str, str]) -> Path:
    """A folder under runs/ that the same config and data always lead back to."""
    # Only what differs from the defaults, so that a release with more keys finds the same folder.
    defaults = complete({key: config[key] for key in _FACTORIES})
    chosen = {k: v for k, v in identity(config).items() if k in _FACTORIES or v != defaults.get(k)}
    text = json.dumps([chosen, fingerprints], sort_keys=True)
    names = config["learner.name"].rpartition(":")[2], short(config["data.name"])
    label = re.sub(r"\W+", "-", "-".join(names))
    return Path("runs") / f"{label}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def read_config(folder: Path) -> tuple[Flat, dict[str, str]]:
    """A run's config, with keys added since filled from their defaults, and its fingerprints."""
    stored, fingerprints = read_stored(folder)
    gone: tuple[str, ...] = ()
    for key in code_keys(stored):
        try:
            names = mixed_names(stored[key])
            stored[key] = "+".join(relocated(name, [folder, Path.cwd()]) for name in names)
        except InputError:
            if key.startswith(("learner.", "encoder.", "step_rule.", "eval.head.")):
                raise
            if key.startswith(("source.", "pretrain.")):  # The trained model does without these.
                gone += (f"{key.partition('.')[0]}.",)
    return complete({k: v for k, v in stored.items() if not k.startswith(gone)}), fingerprints


def write_config(folder: Path, config: Flat, fingerprints: dict[str, str]) -> None:
    """Replaces `config.json`."""
    document = {"format": FORMAT, **nested(config), "fingerprints": fingerprints}
    write_json(folder / CONFIG, json.dumps(document, indent=2))


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Holds the folder for one writer."""
    atomic.require_writable(folder, "the run")
    refusal = f"Another process is training in {folder}. Wait for it, or choose another --workdir."
    with locks.held(folder / ".train.lock", refusal=refusal):
        yield


@contextlib.contextmanager
def claimed(folder: Path, config: Flat, fingerprints: dict[str, str]) -> Iterator[None]:
    """Holds the folder for one trainer, after checking that the config may continue it."""
    with locked(folder):
        unused = ("data.", "pretrain.") if config["train.init_from"] else "data."
        code = [*_FACTORIES, *(k for k in code_keys(identity(config)) if not k.startswith(unused))]
        fingerprints = fingerprints | {key: source_digest(config[key]) for key in code}
        if has_work(folder):
            config, fingerprints = _continued(folder, config, fingerprints)
        write_config(folder, config, fingerprints)
        yield


def read_stored(folder: Path) -> tuple[Flat, dict[str, str]]:
    """The config and the fingerprints as they are stored. This runs no code of the user's."""
    document = read_json(folder / CONFIG, FORMAT, required="fingerprints")
    del document["format"]
    fingerprints = document.pop("fingerprints")
    return flattened(document), fingerprints


def has_work(folder: Path) -> bool:
    """Whether there is anything to lose. An attempt that failed before its first step left none."""
    work = [name for name in (WEIGHTS, RESULTS, "checkpoints") if (folder / name).exists()]
    log = folder / "metrics.jsonl"
    work += [log.name] if log.exists() and log.stat().st_size else []
    if (folder / CONFIG).exists():
        read_stored(folder)  # Refuses another program's file of that name.
    elif work:
        raise InputError(
            f"{folder} holds {work[0]} but no {CONFIG}, so it cannot be continued. "
            "Choose another --workdir."
        )
    return bool(work)


def changed_fingerprints(stored: dict[str, str], now: dict[str, str]) -> list[str]:
    """The names of those that differ. One that either side lacks cannot tell."""
    return [name for name, old in stored.items() if now.get(name, old) != old]


def _continued(
    folder: Path, config: Flat, fingerprints: dict[str, str]
) -> tuple[Flat, dict[str, str]]:
    """What `config.json` holds from now on, if this config and data may continue the run."""
    stored, stored_fingerprints = read_stored(folder)
    _require_same_config(folder, stored, config)
    changed = changed_fingerprints(stored_fingerprints, fingerprints)
    if splits := [name for name in changed if name in SPLITS]:
        raise InputError(
            f"The data has changed since {folder} was started: the fingerprint of its "
            f"{' and '.join(splits)} split differs. Restore the images, "
            "or choose another --workdir."
        )
    if START in changed:
        raise InputError(
            f"{config['train.init_from']} holds other weights than those that {folder} started "
            "from. Choose another --workdir, or move the latter away to train it anew. It resumes "
            "if the former is not there."
        )
    _require_reachable(folder, config["train.steps"])
    for key in changed:  # No refusal, since the edit may be to a comment or to train.steps.
        notice(
            f"Warning: the file of {config[key]} has changed since this run was started. What was "
            "trained and tested so far used the earlier code. For a new run, change --workdir."
        )
    if (folder / RESULTS).exists() and stored["train.steps"] == config["train.steps"]:
        # Only another test of a finished run, which must not change what `load` returns.
        config = {key: value for key, value in config.items() if not key.startswith("eval.")}
        config |= {key: value for key, value in stored.items() if key.startswith("eval.")}
    return config, stored_fingerprints


def _require_same_config(folder: Path, stored: Flat, config: Flat) -> None:
    old, new = identity(stored), identity(config)
    names = {key: config.get(key) for key in (*_FACTORIES, *code_keys(old))}
    differing = [key for key in names if old[key] != new.get(key)]
    if not differing:
        old = identity(
            complete({k: v for k, v in (stored | names).items() if not k.startswith("eval.")})
        )
        differing = [key for key in new | old if old.get(key) != new.get(key)]
    if differing:
        listed = "; ".join(
            f"{key} is {old.get(key)!r} there and {new.get(key)!r} now" for key in differing[:4]
        )
        more = f"; and {len(differing) - 4} more" if len(differing) > 4 else ""
        raise InputError(
            f"{folder} holds a run with another config: {listed}{more}. "
            "Restore those settings to resume, or choose another --workdir."
        )


def _require_reachable(folder: Path, steps: int) -> None:
    saved = Checkpoints(folder / "checkpoints").steps()
    if not saved and (folder / WEIGHTS).exists():
        raise InputError(
            f"{folder} has weights but no checkpoint, and starting again would replace them. "
            "Choose another --workdir; train.init_from starts from those weights."
        )
    if saved and saved[-1] > steps:
        raise InputError(
            f"{folder} is already at step {saved[-1]}, beyond train.steps={steps}. "
            "Raise train.steps, or choose another --workdir."
        )
