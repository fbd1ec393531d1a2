"""`FewShotClassifier`: the photo sorter as a scikit-learn estimator."""

import dataclasses
import numbers
import os
import reprlib
import warnings
from collections.abc import Hashable
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from anyway_jax import storage
from anyway_jax.datasets.pictures import as_images
from anyway_jax.errors import InputError
from anyway_jax.photos.answers.album import Album, Copies
from anyway_jax.photos.answers.file import changing, read_model, stamp_of, write_model
from anyway_jax.photos.embedding.encoder import (
    DEFAULT_ENCODER,
    Encoder,
    Source,
    open_encoder,
    tiled,
)
from anyway_jax.photos.embedding.images import Photos, embed_images
from anyway_jax.photos.model.choosing import SorterOptions
from anyway_jax.photos.model.clusters import group_unknown, grow_tree
from anyway_jax.photos.model.questions import advise, advise_with
from anyway_jax.photos.model.scorer import fit_space
from anyway_jax.photos.model.training import PhotoModel, number_classes
from anyway_jax.photos.outputs.replacing import MODEL, writing

_ONE_EACH = "y must be a flat list with one label for each row of X: a string, a number or None."


class FewShotClassifier(
    ClassifierMixin,
    TransformerMixin,
    BaseEstimator,
    auto_wrap_output_keys=None,  # type: ignore[call-arg]
):
    """Sorts images from a few labels for each class, and tells unknown images from known ones.

    `X` holds paths, PIL images or pixel arrays (integers to 255, or floats to 1), or with
    `encoder=None` embeddings. Labels are strings or numbers, and an unlabelled row carries None,
    -1 or "". On embeddings it passes scikit-learn's checks, except the one with -1 as a class.

    `fit` leaves a broken image out, with a warning. The other methods raise an error that names it,
    since their rows must match those of `X`. Unlike the command, `predict` gives the model's own
    verdict on a photo that you have labelled.

    Examples:
        >>> from anyway_jax import FewShotClassifier
        >>> X = [[0, 0], [1, 0], [0, 1], [9, 9], [8, 9], [9, 8], [8, 8]]
        >>> y = ["cat", "cat", "cat", "dog", "dog", "dog", None]
        >>> classifier = FewShotClassifier(encoder=None, reject_rate=0.2).fit(X, y)
        >>> classifier.predict([[0.3, 0.3], [7, 9]]).tolist()
        ['cat', 'dog']
        >>> classifier.is_known([[0.3, 0.3], [20, -20]]).tolist()
        [True, False]

    Args:
        encoder: A published network such as "dinov2-small", a Hugging Face repository,
            a folder with such a network, or a trained run. None takes embeddings.
        head: "lda" is `lda_head`, "centroid" the nearest class mean, and "looks" is
            `looks_head`. "neighbours" learns from unlabelled rows what varies within a class.
            "auto" chooses by cross-validation.
        use_unlabelled: Whether unlabelled rows move the prototypes, as in `refined_head`. "auto"
            decides from the data.
        reject_rate: The share of known images that `is_known` may call unknown.
        metric: "cosine" or "euclidean". "auto" is cosine from 32 dimensions up.
        tiles: For small subjects, embeds so many parts of each image each way.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`.
        head_: The head in use.
        uses_unlabelled_: Whether the unlabelled rows were used.
        choice_: Those two choices and their grounds, in words.
        n_prototypes_: The number of prototypes of each class.
        cv_accuracy_: The accuracy on held-out labels, or None if none could be held out.
        cv_interval_: Its 95% interval, or None.
        threshold_: The least `score_samples` of a known image.
    """

    _album: Album
    _model: PhotoModel
    _fitted_with: Source | None
    _origin: tuple[Path, str | None] | None = None
    """The file that the model was loaded from, and its stamp when it was last read or written."""

    def __init__(
        self,
        encoder: Source | None = DEFAULT_ENCODER,
        *,
        head: str = "auto",
        use_unlabelled: bool | str = "auto",
        reject_rate: float = 0.05,
        metric: str = "auto",
        tiles: int = 1,
    ) -> None:
        self.encoder = encoder
        self.head = head
        self.use_unlabelled = use_unlabelled
        self.reject_rate = reject_rate
        self.metric = metric
        self.tiles = tiles

    def fit(self, X: Any, y: Any) -> Self:
        """Learns from the rows. An image that cannot be read is left out, with a warning."""
        self._learn(Album(settings=self._settings(), encoder=self._new_encoder()), X, y)
        self._origin = None
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Adds rows, of old classes or new ones. The earlier images are not needed again.

        A new label for an earlier image replaces its old one. `classes` is there for scikit-learn's
        sake and is ignored: a class exists from its first example on.

        Examples:
            >>> from anyway_jax import FewShotClassifier
            >>> classifier = FewShotClassifier(encoder=None, reject_rate=0)
            >>> classifier = classifier.fit([[0, 0], [9, 9]], ["cat", "dog"])
            >>> classifier.partial_fit([[0, 9]], ["fox"]).predict([[1, 8]]).tolist()
            ['fox']
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y)
        if self.encoder != self._fitted_with:
            raise InputError(
                f"The earlier rows were embedded with encoder={self._fitted_with!r}, so "
                f"partial_fit cannot use {self.encoder!r}. Set it back, or fit afresh."
            )
        settings, encoder = self._settings(), self._album.encoder
        if encoder and encoder.tiles != self.tiles:
            raise InputError(
                f"The earlier rows had tiles={encoder.tiles}. Set it back, or fit afresh."
            )
        return self._learn(self._album.copy(settings=settings), X, y)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's best class, even if it is unknown."""
        features = self._features(X)
        return self.classes_[self._model.sorter.judge(features).best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probabilities of `classes_`, given that it is of one of them."""
        features = self._features(X)
        return self._model.sorter.probabilities(features)

    def score_samples(self, X: Any) -> np.ndarray:
        """How like the known classes each row is, from -1 to 1."""
        features = self._features(X)
        return self._model.sorter.judge(features).familiarity

    def is_known(self, X: Any) -> np.ndarray:
        """Whether each row is of a known class."""
        features = self._features(X)
        return self._model.sorter.judge(features).known

    def discover(self, X: Any) -> np.ndarray:
        """Groups the unknown rows, from 0 for the largest group. A known row gets -1.

        Examples:
            >>> from anyway_jax import FewShotClassifier
            >>> X = [[0, 0], [1, 0], [0, 1], [9, 9], [8, 9], [9, 8]]
            >>> classifier = FewShotClassifier(encoder=None, reject_rate=0.2).fit(X, list("aaabbb"))
            >>> new = [[0.3, 0.3], [20, -20], [21, -20], [20, -21], [-20, 20], [-20, 21]]
            >>> classifier.discover(new).tolist()
            [-1, 0, 0, 0, 1, 1]
        """
        features = self._features(X)
        sorter = self._model.sorter
        return group_unknown(sorter, features, sorter.judge(features).known)

    def suggest(self, X: Any, n: int = 5) -> np.ndarray:
        """The numbers of the `n` rows that are most worth labelling. It needs no `fit` first.

        The most typical row of each large cluster without a label comes first, and then the
        closest calls. A row that already has a label is never among them.

        Examples:
            >>> import numpy as np
            >>> from anyway_jax import FewShotClassifier
            >>> kinds = np.arange(60) // 20
            >>> X = np.random.default_rng(0).normal(9 * np.eye(3)[kinds])
            >>> sorted(kinds[FewShotClassifier(encoder=None).suggest(X, 3)].tolist())
            [0, 1, 2]
        """
        if not isinstance(n, numbers.Integral) or n < 0:
            raise InputError(f"n must be a whole number from 0 up, but is {n!r}.")
        if not self.__sklearn_is_fitted__():
            features = check_array(X, dtype="f") if self.encoder is None else self.transform(X)
            space, _ = fit_space(features, np.zeros(len(features), int), self._settings().metric)
            tree, rows = grow_tree(space.place(features)), len(features)
            advice = advise(tree, np.full(rows, -1), None, np.ones(rows, bool), n)
        else:
            features, labelled = self._features(X), {row.tobytes() for row in self._model.examples}
            new = np.array([row.tobytes() not in labelled for row in features])
            advice = advise_with(self._model, features, new, n)
        return np.array([question.row for question in advice.questions], int)

    def transform(self, X: Any) -> np.ndarray:
        """Each row's embedding. With an encoder, it needs no `fit` first."""
        encoder = None if self.__sklearn_is_fitted__() else self._new_encoder()
        return self._features(X) if encoder is None else _embedded(encoder, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows that have a label."""
        predicted = self.predict(X).tolist()
        labels = _as_labels(y, len(predicted))
        rows = [row for row, label in enumerate(labels) if label is not None]
        if not rows:
            raise InputError("No row has a label, so there is nothing to score.")
        numbers = number_classes([*(labels[r] for r in rows), *(predicted[r] for r in rows)])[1]
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        return float(accuracy_score(*numbers.reshape(2, -1), sample_weight=weights))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model file that `load` and `anyway-jax predict` read.

        The file that the model was loaded from is not replaced if it has changed since.

        Examples:
            >>> from anyway_jax import FewShotClassifier
            >>> import tempfile
            >>> classifier = FewShotClassifier(encoder=None, reject_rate=0)
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     classifier.fit([[0, 0], [9, 9]], ["cat", "dog"]).save(f"{folder}/pets.model")
            ...     FewShotClassifier.load(f"{folder}/pets.model").classes_.tolist()
            ['cat', 'dog']
        """
        check_is_fitted(self)
        file = Path(path).expanduser()
        storage.require_writable(file.parent, MODEL)
        origin, seen = self._origin or (None, None)
        with writing(MODEL, file), changing(file):
            if file.resolve() == origin and stamp_of(file) not in (seen, None):
                raise InputError(
                    f"{file} has changed since it was loaded, and that change would be lost. "
                    "Load it again and repeat partial_fit, or save under another name."
                )
            write_model(file, self._album)
            if file.resolve() == origin:
                self._origin = origin, stamp_of(file)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, encoder: Source | None = None) -> Self:
        """Reads a model file from `save` or `anyway-jax fit`.

        Args:
            path: The file.
            encoder: Where its encoder is now. It is needed only if that is a folder that has
                moved, or a run with code of its own, which the file alone may not import.
        """
        file = Path(path).expanduser()
        origin = file.resolve(), stamp_of(file)  # Taken first, so that no change goes unseen.
        album = read_model(file, encoder)
        name, tiles = (album.encoder.name, album.encoder.tiles) if album.encoder else (None, 1)
        loaded = cls(name, tiles=tiles, **dataclasses.asdict(album.settings))._adopt(album)
        loaded._origin = origin
        return loaded

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.three_d_array = self.encoder is not None
        tags.input_tags.two_d_array = self.encoder is None
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _settings(self) -> SorterOptions:
        return SorterOptions(
            **{f.name: getattr(self, f.name) for f in dataclasses.fields(SorterOptions)}
        )

    def _photos(self, album: Album, X: Any, y: Any) -> tuple[Photos, list[Any]]:
        """The rows that can be read, and their labels."""
        if album.encoder is None:
            held = len(album.photos.keys)
            features = validate_data(self, X, reset=not held, dtype=np.float32)
            # Equal embeddings need not be of one image, so each has its number as its key.
            keys = [row.to_bytes(8) for row in range(held, held + len(features))]
            names = [f"in row {row}" for row in range(len(features))]
            return Photos(features=features, keys=keys, names=names), _as_labels(y, len(features))
        images = as_images(X)
        labels = _as_labels(y, len(images))
        embedded = embed_images(album.encoder, images)
        if not embedded.rows:
            raise InputError(f"None of the images could be read. {embedded.failures[0]}")
        for message in embedded.failures.values():
            warnings.warn(f"{message} It is left out.", stacklevel=4)
        return embedded, [labels[row] for row in embedded.rows]

    def _features(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if self._album.encoder is None:
            return validate_data(self, X, reset=False, dtype=np.float32)
        return _embedded(self._album.encoder, X)

    def _new_encoder(self) -> Encoder | None:
        return None if self.encoder is None else tiled(open_encoder(self.encoder), self.tiles)

    def _learn(self, album: Album, X: Any, y: Any) -> Self:
        (found, labels), copies = self._photos(album, X, y), Copies()
        album.add(found)
        album.log.add_labels(
            "python", copies.agreed(zip(found.keys, found.names, labels, strict=True))
        )
        model, _ = album.fit()
        for same in copies.conflicts:
            listed = ", ".join(f"{name} ({label})" for name, label in same)
            message = f"One image has conflicting labels, of which none counts: {listed}."
            warnings.warn(message, stacklevel=3)
        if model.summary.warning:
            warnings.warn(model.summary.warning, stacklevel=3)
        return self._adopt(album)

    def _adopt(self, album: Album) -> Self:
        model = album.model
        assert model is not None
        self._album, self._model, self._fitted_with = album, model, self.encoder
        summary = model.summary
        if album.encoder is None:
            self.n_features_in_ = model.examples.shape[1]
        elif hasattr(self, "n_features_in_"):
            del self.n_features_in_
        self.classes_ = model.classes
        self.head_ = summary.head
        self.uses_unlabelled_ = summary.uses_unlabelled
        self.choice_ = summary.reason
        self.n_prototypes_ = np.bincount(model.sorter.head.owners)
        self.cv_accuracy_ = summary.accuracy
        self.cv_interval_ = None if summary.interval is None else tuple(summary.interval)
        self.threshold_ = model.sorter.threshold
        return self


def _embedded(encoder: Encoder, X: Any) -> np.ndarray:
    embedded = embed_images(encoder, as_images(X))
    if embedded.failures:  # Leaving them out would shift every later row of the result.
        raise InputError("\n".join([*embedded.failures.values(), "Take them out of X."]))
    return embedded.features


def _as_labels(y: Any, rows: int) -> list[Any]:
    """Each row's label as a plain Python value, or None where it has none."""
    if y is None:
        raise InputError("FewShotClassifier requires y to be passed, but the target y is None.")
    try:
        # NumPy would turn ["cat", -1] into strings.
        column = column_or_1d(np.array(y, object) if isinstance(y, list | tuple) else y, warn=True)
    except ValueError as error:
        raise InputError(f"{_ONE_EACH} ({error})") from error
    if column.dtype.kind == "f" and np.isinf(column).any():
        check_array(column, ensure_2d=False, input_name="y")
    if len(column) != rows:
        raise InputError(
            f"X has {rows} rows but y has {len(column)}: inconsistent numbers of samples. "
            "Give each row a label, or None."
        )
    values = [value.item() if isinstance(value, np.generic) else value for value in column.tolist()]
    for row, value in enumerate(values):
        if not isinstance(value, Hashable):
            raise InputError(f"Row {row} of y is {reprlib.repr(value)}. {_ONE_EACH}")
    labels = [None if _is_missing(value) else value for value in values]
    if floats := [label for label in labels if isinstance(label, float)]:
        check_classification_targets(np.unique(floats))
    return labels


def _is_missing(value: Any) -> bool:
    if isinstance(value, numbers.Real):
        return value == -1 or value != value
    if isinstance(value, str):  # An empty cell, or what NumPy makes of -1 among strings.
        return value in ("", "-1")
    return value is None or repr(value) == "<NA>"  # The missing value of pandas.
