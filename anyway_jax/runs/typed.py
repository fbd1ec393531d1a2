"""Settings read from a signature, and values checked against their types.

A config key is a keyword parameter of a dataclass or a factory, so its default and its type stand
in one place.
"""

import ast
import dataclasses
import inspect
import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any

from anyway_jax.errors import InputError

_WORDS = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
}
_TUPLE_WORDS = {int: "whole numbers, such as (3,5,10)", float: "numbers", str: "names"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Setting:
    """One config key's type and default."""

    kind: type
    is_tuple: bool
    optional: bool
    default: Any

    def check(self, key: str, value: Any) -> Any:
        """The value in its canonical type, or an error that names the key."""
        if value is None and self.optional:
            return None
        try:
            if not self.is_tuple:
                return _convert(value, self.kind)
            items = value if isinstance(value, tuple | list | range) else (value,)
            return tuple(_convert(item, self.kind) for item in items)
        except TypeError:
            raise self._refusal(key, value) from None

    def parse(self, key: str, text: str) -> Any:
        """The same, for a value typed on the command line."""
        if self.optional and text.strip().lower() == "none":
            return None
        if self.kind is str:
            return _split_names(text) if self.is_tuple else text
        spelled = {"true": True, "false": False, "inf": math.inf}
        try:
            value = spelled.get(text.strip().lower())
            return self.check(key, ast.literal_eval(text.strip()) if value is None else value)
        except (ValueError, SyntaxError):
            raise self._refusal(key, text) from None

    def _refusal(self, key: str, value: Any) -> InputError:
        wanted = (
            f"a tuple of {_TUPLE_WORDS.get(self.kind, 'flags')}"
            if self.is_tuple
            else _WORDS[self.kind]
        )
        return InputError(
            f"{key} must be {wanted}{', or None' if self.optional else ''}, not {value!r}."
        )


def settings_of(factory: Callable[..., Any]) -> dict[str, Setting]:
    """The factory's parameters that a config can hold: numbers, flags, text and tuples of them."""
    found = {}
    for name, parameter in parameters_of(factory).items():
        if parameter.default is not parameter.empty:
            setting = _setting(parameter.annotation, parameter.default)
            if setting is not None:
                found[name] = setting
    return found


def parameters_of(factory: Any) -> Mapping[str, inspect.Parameter]:
    """A function's parameters, or a class's. NNX's metaclass hides those of its modules."""
    function = factory.__init__ if inspect.isclass(factory) else factory
    return inspect.signature(function, eval_str=True).parameters


def _setting(hint: Any, default: Any) -> Setting | None:
    if hint is inspect.Parameter.empty:
        hint = type(default)
        if hint is tuple and default:
            hint = types.GenericAlias(tuple, (type(default[0]), ...))
    options = [hint]
    if typing.get_origin(hint) in (types.UnionType, typing.Union):
        options = [option for option in typing.get_args(hint) if option is not type(None)]
    kind, is_tuple = options[0], typing.get_origin(options[0]) is tuple
    if is_tuple:
        kind = typing.get_args(kind)[0]
    if typing.get_origin(kind) is typing.Literal:
        kind = type(typing.get_args(kind)[0])
    if len(options) > 1 or kind not in _WORDS:
        return None
    optional = default is None or type(None) in typing.get_args(hint)
    return Setting(kind=kind, is_tuple=is_tuple, optional=optional, default=default)


def _convert(value: Any, kind: type) -> Any:
    if kind is str and isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, bool):
        if kind is bool:
            return value
    elif isinstance(value, numbers.Real) and not math.isnan(value):
        if kind is float:
            return float(value)
        if kind is int and float(value).is_integer():
            return int(float(value)) if not isinstance(value, numbers.Integral) else int(value)
    raise TypeError


def _split_names(text: str) -> tuple[str, ...]:
    text = text.strip()
    if text[:1] + text[-1:] in ("()", "[]"):
        text = text[1:-1]
    return tuple(name for part in text.split(",") if (name := part.strip().strip("'\"")))
