"""The decorator behind every public record."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax

T = TypeVar("T")


def static(**options: Any) -> Any:
    """Marks a record's field as part of its structure: known at compile time, never traced."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(static,))
def record(cls: type[T]) -> type[T]:
    """Makes a class a keyword-only frozen dataclass that JAX treats as a pytree.

    Keywords let a field be added later without breaking a caller. Change a record with
    `dataclasses.replace`.
    """
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, kw_only=True)(cls))
