"""Reading pickled arrays of images and labels, without running the code that a pickle can name.

Every name in a pickle is looked up in a short table of stand-ins. Not even NumPy's own
constructors are called, since a crafted array of objects can point anywhere in memory.
"""

import contextlib
import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import UInt8

from anyway_jax.datasets.tree import Member, open_member
from anyway_jax.errors import InputError


def text(value: Any) -> str:
    """A name from a pickle, which is bytes if Python 2 wrote it."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


class _DType:
    def __init__(self, code: Any, *_: Any) -> None:
        self.value = np.dtype(text(code))
        if self.value.kind not in "biufSU":
            raise pickle.UnpicklingError(f"it holds an array of {self.value}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.value = self.value.newbyteorder(text(state[1]))  # type: ignore[arg-type]


class _Array:
    __slots__ = ("value",)

    def __init__(self, *_: Any) -> None:
        self.value = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, data = state[-4:]
        self.value = np.frombuffer(data, dtype.value).reshape(shape, order="F" if fortran else "C")


def _from_buffer(data: Any, dtype: _DType, shape: Any, order: str, axes: Any = None) -> _Array:
    array = _Array()
    array.__setstate__((shape, dtype, order == "F", data))
    if axes is not None:
        array.value = array.value.transpose(axes)
    return array


class _Mapping(dict[Any, Any]):
    """Stands for OrderedDict and defaultdict. It never calls the latter's factory."""

    def __init__(self, items: Any = ()) -> None:
        super().__init__(items if isinstance(items, list) else ())


def _scalar(dtype: _DType, data: bytes) -> Any:
    return np.frombuffer(data, dtype.value)[0].item()


_STAND_INS = {
    ("numpy", "ndarray"): _Array,
    ("numpy", "dtype"): _DType,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.multiarray", "scalar"): _scalar,
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): lambda string, encoding: str.encode(string, "latin1"),
    ("collections", "OrderedDict"): _Mapping,
    ("collections", "defaultdict"): _Mapping,
    ("builtins", "list"): list,
    ("builtins", "bytes"): lambda: b"",
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins"), name
        if key not in _STAND_INS:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        # A fresh wrapper each time, so that a pickle cannot set attributes on the stand-in itself.
        return lambda *arguments: _STAND_INS[key](*arguments)  # type: ignore[operator]


def load_pickle(member: Member) -> Any:
    """The dictionaries, lists, numbers, strings and arrays in a pickle. Keys come as text."""
    with open_member(member) as file:
        try:
            return _unwrap(_Unpickler(file, encoding="bytes").load())
        except MemoryError as error:
            raise InputError(
                f"{member} does not fit in memory, and a pickle cannot be read in parts. "
                "Use a copy in class folders."
            ) from error
        except Exception as error:  # A damaged pickle can raise almost anything.
            raise InputError(
                f"{member} is damaged, or is not a pickle of plain arrays: {error}. "
                "Replace it with a fresh copy."
            ) from error


def _unwrap(value: Any) -> Any:
    if isinstance(value, _Array):
        return value.value
    if isinstance(value, dict):
        return {text(key): _unwrap(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_unwrap(item) for item in value]
    return value


@contextlib.contextmanager
def expecting(member: Member, content: str) -> Iterator[None]:
    """Reports a file whose data turns out to have another structure than `content` describes."""
    try:
        yield
    except InputError:
        raise
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{member} does not hold {content} ({type(error).__name__}: {error}). "
            "Replace it with a fresh copy."
        ) from error


def rgb_rows(array: Any) -> UInt8[np.ndarray, "images height width 3"]:
    """The array, if it holds colour images."""
    if array.dtype != np.uint8 or array.ndim != 4 or array.shape[-1] != 3:
        raise ValueError(f"the images are {array.dtype} of shape {array.shape}")
    return array


def rows_by_label(labels: Any) -> dict[int, list[int]]:
    """The rows that carry each label, in the order of the labels."""
    rows: dict[int, list[int]] = {}
    for row, label in enumerate(labels):
        rows.setdefault(int(label), []).append(row)
    return dict(sorted(rows.items()))
