"""Finding a pretrained network's files: in a local folder, the hub's cache, or on the hub."""

import dataclasses
import hashlib
import re
from pathlib import Path

from anyway_jax.errors import REMEDIES, InputError, unknown_name
from anyway_jax.progress import notice
from anyway_jax.storage import visible

CONFIG, WEIGHTS, PREPROCESSOR = "config.json", "model.safetensors", "preprocessor_config.json"

PUBLISHED = {
    "dinov2-small": ("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    "dinov2-base": ("facebook/dinov2-base", "f9e44c814b77203eaa57a6bdbbd535f21ede1415"),
    "dinov2-with-registers-small": (
        "facebook/dinov2-with-registers-small",
        "0d9846e56b43a21fa46d7f3f5070f0506a5795a9",
    ),
    "siglip-base": ("google/siglip-base-patch16-224", "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"),
    "vit-base": ("google/vit-base-patch16-224", "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3"),
    "resnet18": ("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
    "resnet50": ("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef"),
}
"""The repository and the commit behind each short name. Each has its family's preprocessing."""

_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Files:
    """A network on this machine.

    Attributes:
        source: What finds it again: a short name, a repository, or a folder's absolute path.
        revision: What pins its weights: a commit, or for a folder "sha256:" and the files' digest.
        folder: Where its config and its weights are.
    """

    source: str
    revision: str
    folder: Path


def locate(source: str, revision: str | None = None) -> Files:
    """Finds the files, and uses the network only if they are not on this machine yet."""
    if source in PUBLISHED:
        repository, pinned = PUBLISHED[source]
        return _from_hub(source, repository, revision or pinned)
    folder = Path(source).expanduser()
    if visible(folder).is_dir():
        return _from_folder(folder.resolve(), revision)
    if _REPOSITORY.fullmatch(source) and not folder.parent.is_dir():
        return _from_hub(source, source, revision or dict(PUBLISHED.values()).get(source))
    if len(folder.parts) > 1:
        raise InputError(f"The encoder's folder {source} does not exist. Check the path.")
    hint = "A folder, or a Hugging Face repository as owner/name, works too."
    raise InputError(f"{unknown_name('encoder', source, PUBLISHED)} {hint}")


def is_known(source: str) -> bool:
    """Whether it is one of the named networks, or a repository that has been downloaded."""
    if source in (*PUBLISHED, *dict(PUBLISHED.values())):
        return True
    from huggingface_hub import try_to_load_from_cache

    return bool(_REPOSITORY.fullmatch(source) and try_to_load_from_cache(source, CONFIG))


def preprocessor_of(files: Files) -> Path | None:
    """The network's `preprocessor_config.json`, if it has one and is none of the named networks."""
    from huggingface_hub import errors, try_to_load_from_cache

    if files.source in PUBLISHED or files.source in dict(PUBLISHED.values()):
        return None
    if (path := files.folder / PREPROCESSOR).exists():
        return path
    is_local = files.source == str(files.folder)
    # The hub's cache also remembers that a repository has no such file.
    if is_local or try_to_load_from_cache(files.source, PREPROCESSOR, revision=files.revision):
        return None
    try:
        return _hub_file(files.source, PREPROCESSOR, files.revision)
    except InputError as error:
        unreachable = isinstance(error.__cause__, errors.LocalEntryNotFoundError)
        if unreachable or not isinstance(error.__cause__, errors.EntryNotFoundError):
            raise
        return None


def _from_folder(folder: Path, revision: str | None) -> Files:
    digest = hashlib.sha256()
    for name in (CONFIG, WEIGHTS):
        try:
            with (folder / name).open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise InputError(
                f"Cannot read {name} in {folder}: {error.strerror}. "
                f"An encoder's folder holds {CONFIG} and {WEIGHTS}."
            ) from error
    found = f"sha256:{digest.hexdigest()}"
    if revision not in (None, found):
        raise InputError(
            f"The encoder in {folder} has changed: it is not revision {revision}. "
            "Put the earlier files back, or fit again."
        )
    return Files(source=str(folder), revision=found, folder=folder)


def _from_hub(source: str, repository: str, revision: str | None) -> Files:
    folder = _hub_file(repository, CONFIG, revision).parent
    # The hub's cache names a snapshot by its commit, so both files come from the same one.
    _hub_file(repository, WEIGHTS, folder.name)
    return Files(source=source, revision=folder.name, folder=folder)


def _hub_file(repository: str, name: str, revision: str | None) -> Path:
    import huggingface_hub

    try:
        cached = huggingface_hub.try_to_load_from_cache(repository, name, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        notice(f"Downloading {name} of {repository} from the Hugging Face hub.")
        return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # The kinds differ between the hub's HTTP clients.
        raise InputError(
            f"Cannot get {name} of {repository} from the Hugging Face hub: "
            f"{_explanation(error, revision)}, or give a folder with {CONFIG} and {WEIGHTS}."
        ) from error


def _explanation(error: BaseException, revision: str | None) -> str:
    """The cause and the remedy. The hub's own messages all begin with a status code."""
    from huggingface_hub import errors

    match error:
        case errors.LocalEntryNotFoundError() if error.__cause__:  # "And it is not in the cache".
            return _explanation(error.__cause__, revision)
        case errors.OfflineModeIsEnabled() | errors.LocalEntryNotFoundError():
            return "it is not downloaded yet, and HF_HUB_OFFLINE is set. Unset that"
        case errors.GatedRepoError():
            return "the repository is gated. Accept its terms on its page and set HF_TOKEN"
        case errors.RepositoryNotFoundError():
            return "there is no such repository, or it is private. Check the name, set HF_TOKEN"
        case errors.RevisionNotFoundError():
            return f"it has no revision {revision}. Name one of its commits, tags or branches"
        case errors.EntryNotFoundError():
            return "the repository has no such file. Choose one with safetensors weights"
        case OSError() if error.errno in REMEDIES:
            return f"{error.strerror}. Point HF_HOME at a folder with room that you can write to"
    status = getattr(getattr(error, "response", None), "status_code", None)
    lines = str(error).strip().splitlines() or [type(error).__name__]
    remedy = "Check HF_TOKEN" if status in (401, 403) else "Check the connection and try again"
    return f"{lines[0][:200].rstrip('.')}. {remedy}"
