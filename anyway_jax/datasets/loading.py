"""The data sets by name: finding their files, fetching them, and loading a split."""

import dataclasses
import shutil
from collections.abc import Sequence
from pathlib import Path

from anyway_jax import storage
from anyway_jax.datasets.archives import archive_stem
from anyway_jax.datasets.arrays import ARRAYS, load_arrays
from anyway_jax.datasets.benchmarks import cars_and_cub, cifar, glyphs, imagenet, omniglot, tfds
from anyway_jax.datasets.cache import cached
from anyway_jax.datasets.decoding import is_clutter
from anyway_jax.datasets.folders.reader import FOLDER
from anyway_jax.datasets.folders.sheets import TABLE_ENDINGS
from anyway_jax.datasets.image_set import ImageSet
from anyway_jax.datasets.pictures import Recipe
from anyway_jax.datasets.selection import Reader, Remote, Request
from anyway_jax.datasets.splitting import SPLITS
from anyway_jax.datasets.tree import Tree
from anyway_jax.errors import InputError, require_at_least, require_choice, unknown_name
from anyway_jax.storage import cache_dir, data_dir

QUICK_START = "glyphs"
"""The built-in data set. It needs no network, and is no benchmark."""

_RETRIES = 2
_TIMEOUT_SECONDS = 20

_READERS = {
    QUICK_START: glyphs.GLYPHS,
    "omniglot": omniglot.OMNIGLOT,
    "mini_imagenet": imagenet.MINI_IMAGENET,
    "tiered_imagenet": imagenet.TIERED_IMAGENET,
    "cars": cars_and_cub.CARS,
    "cars_by_make": cars_and_cub.CARS_BY_MAKE,
    "cub": cars_and_cub.CUB,
    "cifar10": cifar.CIFAR10,
    "cifar100": cifar.CIFAR100,
    "cifar_fs": cifar.CIFAR_FS,
    "fc100": cifar.FC100,
    "folder": FOLDER,
}


def names() -> tuple[str, ...]:
    """The names that `load_split` takes, besides `tfds:<name>`.

    Examples:
        >>> from anyway_jax import datasets
        >>> [name for name in datasets.names() if "imagenet" in name]
        ['mini_imagenet', 'tiered_imagenet']
    """
    return (*_READERS, ARRAYS)


def inverts(name: str) -> bool:
    """Whether loading changes this data set's black and white round."""
    recipe = recipe_of(name)
    return recipe is not None and recipe.invert


def recipe_of(name: str) -> Recipe | None:
    """How a named data set's pictures are prepared. Arrays and loaders have their user's way."""
    return _reader(name).recipe if name in _READERS or name.startswith(tfds.PREFIX) else None


def load_split(
    name: str,
    split: str,
    *,
    directory: str | Path | None = None,
    image_size: int | None = None,
    channels: int | None = None,
    split_by: str = "class",
    split_seed: int = 0,
) -> ImageSet:
    """Loads one split. It is decoded once, and from then on mapped read-only from the cache.

    Args:
        name: One of `names()`, or `tfds:<name>`.
        split: "train", "val" or "test".
        directory: A folder or an archive with the data; for "folder", also a table of labels,
            and for "arrays" a .npz file.
            By default `<name>/` under ANYWAY_DATA_DIR, to which an official download is fetched.
        image_size: The side of the square images; by default, the data set's own.
        channels: 1 or 3; by default, the data set's own.
        split_by: "class" gives each split its own classes. "image" gives them all the same.
        split_seed: Seeds the split where none is published.

    Raises:
        InputError: The data is missing, damaged, or not what `name` says.

    Examples:
        >>> from anyway_jax import datasets
        >>> glyphs = datasets.load_split("glyphs", "test")
        >>> glyphs.images.shape, len(glyphs.class_names), glyphs.labels[18:22].tolist()
        ((2040, 28, 28, 1), 102, [0, 0, 1, 1])
    """
    require_choice("split", split, SPLITS)
    require_choice("data.split_by", split_by, ("class", "image"))
    if name == ARRAYS:
        if not directory or image_size or channels:
            raise InputError(
                "data.name=arrays needs data.dir, a .npz file, and takes no image size."
            )
        return load_arrays(Path(directory).expanduser(), split, split_by, int(split_seed))
    reader = _reader(name)
    if split_by not in reader.splits_by:
        raise InputError(
            f"{name} has no split by {split_by}. Set data.split_by={reader.splits_by[0]}."
        )
    recipe = _recipe(reader, image_size, channels)
    source = _locate(name, reader, Path(directory).expanduser() if directory else None)
    table = source.name if _is_table(name, source) else None
    tree = Tree(source.parent if table else source)
    request = Request(
        name=name, split=split, split_by=split_by, seed=int(split_seed), tree=tree, table=table
    )
    return cached(request, recipe, (reader.stamp or tree.stamp)(), reader)


def download(name: str) -> Path:
    """Makes a data set ready for use without a network, and returns its folder.

    A copy that is already there is checked by its contents, and kept.

    Examples:
        The glyphs are drawn on this machine, so they need no connection even now:

        >>> from anyway_jax import datasets
        >>> datasets.download("glyphs").is_dir()
        True
    """
    if name in ("folder", ARRAYS):
        raise InputError(f"There is nothing to download for {name}: it reads data.dir.")
    reader = _reader(name)
    if name == QUICK_START:
        for split in SPLITS:
            load_split(name, split)
        return cache_dir() / "datasets"
    tree = Tree(_locate(name, reader, None))
    for split in SPLITS:
        reader.select(
            Request(name=name, split=split, split_by=reader.splits_by[-1], seed=0, tree=tree)
        )
    return tree.root


def whereabouts(name: str) -> str:
    """One of "here", "download" or "missing", for a data set in its usual place."""
    reader = _READERS.get(name)
    if reader is None or reader.locate or _contents(data_dir() / name):
        return "here"
    if reader.made_from:
        return whereabouts(reader.made_from)
    return "download" if reader.remotes else "missing"


def example_shape(name: str, image_size: int | None) -> tuple[int, int, int] | None:
    """The shape of a named data set's images, without reading any."""
    if name not in _READERS:
        return None
    recipe = _recipe(_READERS[name], image_size, None)
    return recipe.size, recipe.size, recipe.channels


def _reader(name: str) -> Reader:
    if name.startswith(tfds.PREFIX):
        return tfds.TFDS
    if name not in _READERS:
        raise unknown_name("data.name", name, [*names(), "tfds:<name>"])
    return _READERS[name]


def _recipe(reader: Reader, image_size: int | None, channels: int | None) -> Recipe:
    size = reader.recipe.size if image_size is None else image_size
    require_at_least(1, **{"data.image_size": size})
    if size != int(size):
        raise InputError(f"data.image_size must be a whole number, but is {size}.")
    if channels not in (None, 1, 3):
        raise InputError(f"Images have 1 or 3 channels, not {channels}.")
    return dataclasses.replace(
        reader.recipe, size=int(size), channels=int(channels or reader.recipe.channels)
    )


def _locate(name: str, reader: Reader, directory: Path | None) -> Path:
    if reader.locate is not None:
        return reader.locate(name, directory)
    if directory is not None:
        return _require_source(name, directory)
    if name == "folder":
        raise InputError("data.name=folder needs data.dir: a folder with one folder per class.")
    home = data_dir() / name
    present = _contents(home)
    if reader.made_from and not present:
        return _locate(reader.made_from, _READERS[reader.made_from], None)
    # Anything but a part of the official download is the user's own copy, and is left alone.
    if present < {remote.name for remote in reader.remotes}:
        _fetch(name, reader.remotes, home)
    elif not present:
        raise InputError(
            f"{name} is not in {home}, and has no official download. {reader.how_to_get} "
            "Put that there, or set data.dir to where it is."
        )
    return home


def _contents(home: Path) -> set[str]:
    try:
        return {path.name for path in home.iterdir() if not is_clutter(path.name)}
    except (FileNotFoundError, NotADirectoryError):
        return set()
    except OSError as error:
        raise InputError(f"Cannot read {home}: {error.strerror}.") from error


def _is_table(name: str, source: Path) -> bool:
    return name == "folder" and source.suffix.lower() in TABLE_ENDINGS and source.is_file()


def _require_source(name: str, directory: Path) -> Path:
    try:
        directory.stat()
    except FileNotFoundError as error:
        raise InputError(f"data.dir is {directory}, which does not exist.") from error
    except OSError as error:
        raise InputError(f"Cannot read data.dir, {directory}: {error.strerror}.") from error
    if directory.is_file() and not archive_stem(directory.name) and not _is_table(name, directory):
        raise InputError(f"data.dir is {directory}, which is neither a folder nor a zip or tar.")
    return directory


def _fetch(dataset: str, remotes: Sequence[Remote], folder: Path) -> None:
    """Downloads into `folder` those of the archives that are not there yet.

    A file gets its name only once its checksum is right.
    """
    try:
        storage.require_writable(folder, dataset)
    except InputError as error:
        raise InputError(f"{error} ANYWAY_DATA_DIR sets where data sets go.") from error
    waiting = f"Waiting for another run that is downloading {dataset}."
    with storage.locked(folder / ".download.lock", waiting=waiting):
        # Hidden, so that what a kill leaves of a file does not pass for the user's own copy.
        unfinished = folder / ".download"
        shutil.rmtree(unfinished, ignore_errors=True)
        for remote in remotes:
            if not (folder / remote.name).exists():
                with storage.replacing(folder / remote.name) as scratch:
                    # A copy, since only its owner may read the file that pooch makes.
                    shutil.copyfile(_checked_download(dataset, remote, unfinished), scratch)
                shutil.rmtree(unfinished)


def _checked_download(dataset: str, remote: Remote, folder: Path) -> Path:
    import pooch
    import requests

    archives = pooch.Pooch(
        folder,
        base_url="",
        registry={remote.name: remote.sha256},
        urls={remote.name: remote.url},
        retry_if_failed=_RETRIES,
    )
    downloader = pooch.HTTPDownloader(
        progressbar=True, chunk_size=1 << 16, timeout=_TIMEOUT_SECONDS
    )
    try:
        return Path(archives.fetch(remote.name, downloader=downloader))
    except requests.HTTPError as error:
        cause = f"the server answered {getattr(error.response, 'status_code', 'an error')}"
    except (requests.ConnectionError, requests.Timeout):
        cause = "the server cannot be reached"
    except requests.RequestException:
        cause = "the transfer was cut short"
    except ValueError:
        cause = "its checksum is not the official one, as when it is cut short or is a web page"
    except OSError as error:
        raise InputError(f"Cannot write in {folder.parent}: {error.strerror}.") from error
    raise InputError(
        f"{dataset} is not in {folder.parent}, and downloading {remote.url} failed: {cause}. "
        f"Run `anyway-jax download {dataset}` where there is a network, with ANYWAY_DATA_DIR set "
        "to a folder that this machine can read."
    )
