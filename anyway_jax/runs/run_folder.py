"""A run folder: its lock, its `config.json`, and which commands may continue it."""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from anyway_jax import migrations, storage
from anyway_jax.datasets.splitting import SPLITS
from anyway_jax.errors import InputError
from anyway_jax.progress import notice
from anyway_jax.runs.config import PRETRAIN, Flat, complete, flattened, nested
from anyway_jax.runs.factories import code_keys, mixed_names, relocated, short, source_digest
from anyway_jax.storage import read_json, write_json
from anyway_jax.training.checkpoints import Checkpoints

FORMAT = 2
CONFIG, WEIGHTS, RESULTS = "config.json", "weights.safetensors", "results.json"

START = "start"
"""Among a run's fingerprints, the digest of the weights in `train.init_from`."""

PUBLISHED = "published"
"""Among them, the revision of a published network whose frozen weights the run refers to."""

FEATURES_OF = "features_of"
"""Among them, the encoder that `embed` made the training data with."""

RESCHEDULED = "rescheduled"
"""Among them too, where a change of `train.steps` has stretched the run's schedule."""

_FREE = (
    "train.steps",
    "train.log_every",
    "train.checkpoint_seconds",
    "pretrain.train.log_every",
    "pretrain.train.checkpoint_seconds",
    "data.dir",
    "learner.remat",
    "encoder.path",
    "encoder.revision",  # The fingerprint of what it names decides.
)
_FACTORIES = ("learner.name", "encoder.name")
_FREE_SECTIONS = ("eval.", "execution.")


class Stored(NamedTuple):
    """What `config.json` holds. `begun_under` is the format whose defaults the run began with."""

    config: Flat
    fingerprints: dict[str, str]
    begun_under: int = FORMAT


def identity(config: Flat) -> Flat:
    """The keys that decide what training makes. The others may change when a run resumes."""
    fixed = {k: v for k, v in config.items() if k not in _FREE and not k.startswith(_FREE_SECTIONS)}
    if fixed.get("encoder.name") == "pretrained":  # Its folder may move.
        fixed["encoder.source"] = PureWindowsPath(fixed["encoder.source"]).name
    return fixed | {key: short(fixed[key]) for key in code_keys(fixed)}


def default_folder(config: Flat, fingerprints: dict[str, str]) -> Path:
    """The folder under runs/ that holds the run of this config and data, or else a new one."""
    names = config["learner.name"].rpartition(":")[2], short(config["data.name"])
    label = re.sub(r"\W+", "-", "-".join(names))
    for folder in sorted(Path("runs").glob(f"{label}-{'[0-9a-f]' * 8}")):
        with contextlib.suppress(InputError):
            stored = read_stored(folder)
            same_data = not changed_fingerprints(stored.fingerprints, fingerprints)
            if same_data and not differences(stored.config, config | kept_values(folder, config)):
                return folder
    text = json.dumps([identity(config), fingerprints], sort_keys=True)
    return Path("runs") / f"{label}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def kept_values(folder: Path, config: Flat) -> Flat:
    """What a run keeps of earlier defaults, where this config has today's."""
    stored = read_stored(folder) if (folder / CONFIG).exists() and has_work(folder) else None
    if stored is None or stored.begun_under == FORMAT:
        return {}
    kept = {}
    for stage in ("", f"{PRETRAIN}.")[: 1 + (f"{PRETRAIN}.train.steps" in config)]:
        names = {key: config.get(stage + key, config[key]) for key in _FACTORIES}
        if any(stored.config.get(stage + key, name) != name for key, name in names.items()):
            return {}
        defaults = complete(names)
        for key in defaults.keys() & migrations.CHANGED_DEFAULTS:
            old = stored.config.get(stage + key, defaults[key])
            if config.get(stage + key, old) == defaults[key] != old:
                kept[stage + key] = old
    tested = {f"eval.{key}" for key in kept} & stored.config.keys() - config.keys()
    return dict(sorted((kept | {key: stored.config[key] for key in tested}).items()))


def reschedules(stored: Flat, config: Flat) -> bool:
    """Whether going on under the config would stretch a schedule that ends with the run."""
    falls = stored.get("optimizer.schedule") in ("cosine", "linear")
    lengths = {stored["train.steps"], config["train.steps"]}
    follows = falls and stored.get("optimizer.decay_steps") is None
    return follows and len(lengths) > 1 and stored["train.steps"] > 0


def read_config(folder: Path) -> tuple[Flat, dict[str, str]]:
    """A run's config, with keys added since filled from their defaults, and its fingerprints."""
    stored, fingerprints, _ = read_stored(folder)
    if PUBLISHED in fingerprints:
        stored["encoder.revision"] = fingerprints[PUBLISHED]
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


def write_config(folder: Path, stored: Stored) -> None:
    """Replaces `config.json`."""
    document = {"format": FORMAT, **nested(stored.config), "fingerprints": stored.fingerprints}
    document |= {"begun_under": stored.begun_under} if stored.begun_under != FORMAT else {}
    write_json(folder / CONFIG, json.dumps(document, indent=2))


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Holds the folder for one writer."""
    storage.require_writable(folder, "the run")
    refusal = f"Another process is training in {folder}. Wait for it, or choose another --workdir."
    with storage.locked(folder / ".train.lock", refusal=refusal):
        yield


@contextlib.contextmanager
def claimed(folder: Path, config: Flat, fingerprints: dict[str, str]) -> Iterator[None]:
    """Holds the folder for one trainer, after checking that the config may continue it."""
    with locked(folder):
        fingerprints = fingerprints | _code_fingerprints(config)
        fresh = Stored(config, fingerprints)
        write_config(
            folder, _continued(folder, config, fingerprints) if has_work(folder) else fresh
        )
        yield


def _code_fingerprints(config: Flat) -> dict[str, str]:
    unused = ("data.", "pretrain.") if config["train.init_from"] else "data."
    code = [*_FACTORIES, *(k for k in code_keys(identity(config)) if not k.startswith(unused))]
    return {key: source_digest(config[key]) for key in code}


def warn_of_changed_code(config: Flat, fingerprints: dict[str, str]) -> None:
    """No refusal, since the edit may be to a comment or to train.steps."""
    for key in changed_fingerprints(fingerprints, _code_fingerprints(config)):
        notice(
            f"Warning: the file of {config[key]} has changed since this run was started. What was "
            "trained and tested so far used the earlier code. For a new run, change --workdir."
        )


def read_stored(folder: Path) -> Stored:
    """`config.json`, in today's format. This runs no code of the user's."""
    document = read_json(folder / CONFIG, FORMAT, required="fingerprints")
    version, fingerprints = document.pop("format"), document.pop("fingerprints")
    begun_under = document.pop("begun_under", version)
    return Stored(migrations.config(flattened(document), version), fingerprints, begun_under)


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


def _continued(folder: Path, config: Flat, fingerprints: dict[str, str]) -> Stored:
    """What `config.json` holds from now on, if this config and data may continue the run."""
    stored, stored_fingerprints, begun_under = read_stored(folder)
    _require_same_config(folder, stored, config)
    changed = changed_fingerprints(stored_fingerprints, fingerprints)
    if splits := [name for name in changed if name in SPLITS]:
        raise InputError(
            f"The data has changed since {folder} was started: the fingerprint of its "
            f"{' and '.join(splits)} split differs. Restore the images, "
            "or choose another --workdir."
        )
    if PUBLISHED in changed:
        raise InputError(
            f"{config['encoder.source']} now has other weights than those that {folder} refers to. "
            f"Set encoder.revision={stored_fingerprints[PUBLISHED]}, or choose another --workdir."
        )
    if START in changed:
        raise InputError(
            f"{config['train.init_from']} holds other weights than those that {folder} started "
            "from. Choose another --workdir, or move the latter away to train it anew. It resumes "
            "if the former is not there."
        )
    _require_reachable(folder, config["train.steps"])
    if reschedules(stored, config):
        reached = max(Checkpoints(folder / "checkpoints").steps(), default=0)
        earlier = f"{stored_fingerprints.get(RESCHEDULED, '')} {reached}/{stored['train.steps']}"
        stored_fingerprints[RESCHEDULED] = earlier.strip()
        notice(
            f"Note: the first {reached} updates followed a schedule of {stored['train.steps']}. "
            "So this run will differ from one that had its new length from the start."
        )
    warn_of_changed_code(config, stored_fingerprints)
    if (folder / RESULTS).exists() and stored["train.steps"] == config["train.steps"]:
        # Only another test of a finished run, which must not change what `load` returns.
        config = {key: value for key, value in config.items() if not key.startswith("eval.")}
        config |= {key: value for key, value in stored.items() if key.startswith("eval.")}
    return Stored(config, stored_fingerprints, begun_under)


def differences(stored: Flat, config: Flat) -> dict[str, tuple[object, object]]:
    """The stored and the present value of each key that decides training, where they differ."""
    old, new = identity(stored), identity(config)
    names = {key: config.get(key) for key in (*_FACTORIES, *code_keys(old))}
    differing = [key for key in names if old.get(key) != new.get(key)]
    if not differing:
        old = identity(
            complete({k: v for k, v in (stored | names).items() if not k.startswith("eval.")})
        )
        differing = [key for key in new | old if old.get(key) != new.get(key)]
    return {key: (old.get(key), new.get(key)) for key in differing}


def _require_same_config(folder: Path, stored: Flat, config: Flat) -> None:
    if differing := list(differences(stored, config).items()):
        listed = "; ".join(
            f"{key} is {old!r} there and {new!r} now" for key, (old, new) in differing[:4]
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
